package site

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/tidwall/gjson"
	"golang.org/x/time/rate"

	"edgeproxy.io/edgeproxy/internal/excerpt"
	"edgeproxy.io/edgeproxy/internal/wire/roster"
	"edgeproxy.io/edgeproxy/pkg/transport"
)

const (
	// A request that failed is repeated after a pause that doubles between these.
	firstRetry, lastRetry = 2 * time.Second, 10 * time.Minute
	// A peer may have gone with the link, which can take 30 s to show. So for
	// doubtPeriod after losing one, the agent asks the proxy every doubtInterval.
	doubtPeriod, doubtInterval = time.Minute, 2 * time.Second
	// A member that keeps changing its key costs the others at most one roster each
	// rosterSpacing, after the first rosterBurst.
	rosterSpacing, rosterBurst = 5 * time.Second, 20
)

var (
	errOldProxy = errors.New("the proxy is of a release without sites; upgrade it")
	errRefused  = errors.New("the proxy refused the request")
	errBusy     = errors.New("the node is over its limit of requests")
)

// cloudState is what the cloud can say about the peers.
type cloudState struct {
	// Online says that the node hears from the cluster.
	Online bool `json:"online,omitempty"`
	// Silent are the peers from which the cluster does not.
	Silent []string `json:"silent,omitempty"`
}

// vouchesFor reports whether the cluster's view of a peer is a current one.
func (c cloudState) vouchesFor(node string) bool { return c.Online && !slices.Contains(c.Silent, node) }

// LinkChanged tells the site that the link is up, if err is nil, or down.
func (s *Site) LinkChanged(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.linkUp = err == nil; s.linkUp {
		s.syncDue.raise()
	} else {
		s.setCloud(cloudState{})
	}
}

// Sync makes the site ask the proxy again.
func (s *Site) Sync() { s.syncDue.raise() }

// setCloud needs s.mu.
func (s *Site) setCloud(next cloudState) {
	if s.cloud.Online && !next.Online {
		for _, p := range s.peers { // dials have become free, and are needed now
			p.attention.raise()
		}
	}
	s.cloud = next
	s.publishDue.raise()
}

// followCloud keeps the roster and the node's announcement up to date, until ctx
// ends. While nothing changes, it makes one request for each connection of the link.
func (s *Site) followCloud(ctx context.Context) {
	rosters := rate.NewLimiter(rate.Every(rosterSpacing), rosterBurst)
	retryPause, announcePause := firstRetry, firstRetry
	var nextAnnouncement time.Time
	var again <-chan time.Time
	for {
		select {
		case <-ctx.Done():
			return
		case <-s.syncDue:
		case <-again:
		}
		announces := s.unannounced() && !time.Now().Before(nextAnnouncement)
		response, err := s.ask(ctx, announces)
		linkUp := s.takeResponse(ctx, response, err)
		if err == nil {
			retryPause = firstRetry
		}
		switch {
		case !s.unannounced():
			announcePause = firstRetry
		case announces && err == nil:
			nextAnnouncement, announcePause = time.Now().Add(announcePause), min(2*announcePause, lastRetry)
		}
		if response.Roster != nil {
			_ = rosters.Wait(ctx) // it fails only with ctx
		}

		again = nil
		switch {
		case !linkUp, errors.Is(err, errOldProxy):
		case errors.Is(err, errRefused):
			again, retryPause = time.After(retryPause), min(2*retryPause, lastRetry)
		case err != nil: // the link is busy or silent, and on a silent one nothing is sent
			again = time.After(firstRetry)
		case s.inDoubt():
			again = time.After(doubtInterval)
		case s.unannounced():
			again = time.After(time.Until(nextAnnouncement))
		}
	}
}

// unannounced reports whether the node has a site whose roster lacks it, or has it wrong.
func (s *Site) unannounced() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.roster.Group != "" && s.roster.Excluded == "" && !s.roster.Has(s.self)
}

// inDoubt reports whether a peer that was lost a moment ago keeps its endpoints on the cloud's word.
func (s *Site) inDoubt() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, p := range s.peers {
		if p.lost(time.Now()) && time.Since(p.lostAt) < doubtPeriod && s.cloud.vouchesFor(p.Node) {
			return true
		}
	}
	return false
}

func (s *Site) ask(ctx context.Context, announces bool) (roster.Response, error) {
	s.mu.Lock()
	request := roster.Request{Digest: s.roster.Digest}
	s.mu.Unlock()
	var unsigned error
	if announces {
		request.Announcement, unsigned = s.announcement()
	}
	response, err := post(ctx, s.Link, request)
	if unsigned != nil {
		response.Error = unsigned.Error()
	}
	return response, err
}

func (s *Site) announcement() (*roster.Announcement, error) {
	certificate, err := s.Certificate()
	if err != nil {
		return nil, err
	}
	return roster.Announce(s.self, certificate)
}

func post(ctx context.Context, link Link, request roster.Request) (response roster.Response, err error) {
	body, _ := json.Marshal(request) // none of its types can fail
	answer, err := link.DoUnlessSilent(ctx, transport.Request{Method: http.MethodPost, URI: roster.Path, Header: http.Header{}, Body: body})
	if err != nil {
		return response, err
	}
	switch answer.Code {
	case http.StatusOK:
		if err := json.Unmarshal(answer.Body, &response); err != nil {
			return roster.Response{}, fmt.Errorf("%w: its answer is malformed: %w", errRefused, err)
		}
		return response, nil
	// Such a proxy has passed the request on to the API server.
	case http.StatusBadRequest, http.StatusForbidden, http.StatusNotFound, http.StatusMethodNotAllowed:
		return response, errOldProxy
	case http.StatusTooManyRequests:
		return response, errBusy
	default:
		return response, fmt.Errorf("%w: %s", errRefused, excerpt.Message(gjson.GetBytes(answer.Body, "message").Str))
	}
}

// takeResponse applies the outcome of a request.
func (s *Site) takeResponse(ctx context.Context, response roster.Response, err error) (linkUp bool) {
	if response.Roster != nil {
		s.setRoster(ctx, storedRoster{*response.Roster, response.Digest})
		s.Log.Info("the site's roster has changed", "group", response.Roster.Group, "members", len(response.Roster.Members))
		if why := response.Roster.Excluded; why != "" {
			s.Log.Warn("the node takes no part in a site", "reason", why)
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	var problem error
	switch {
	case errors.Is(err, errBusy):
	case errors.Is(err, errOldProxy):
		problem = err
		s.setCloud(cloudState{Online: s.linkUp})
	case err != nil:
		s.setCloud(cloudState{})
	default:
		if response.Error != "" {
			problem = fmt.Errorf("the node cannot announce itself: %s", response.Error)
		} else if !s.roster.Has(s.self) && !errors.Is(s.syncErr, errOldProxy) {
			problem = s.syncErr // that of the last announcement stands until the next
		}
		s.setCloud(cloudState{Online: s.linkUp, Silent: response.Silent})
	}
	if problem != nil && (s.syncErr == nil || s.syncErr.Error() != problem.Error()) {
		s.Log.Warn("the site's other nodes cannot learn of this one", "error", problem)
	}
	if problem != nil || err == nil {
		s.syncErr = problem
	}
	return s.linkUp
}
