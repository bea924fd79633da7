package identity

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"math/rand/v2"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	certutil "k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"

	"edgeproxy.io/edgeproxy/internal/certs"
	"edgeproxy.io/edgeproxy/internal/wire/enrolment"
)

const (
	firstRetry = 500 * time.Millisecond
	// longestWait bounds the back-off, and also the sleep before a renewal,
	// during which the clock may be set or the files replaced.
	longestWait = time.Minute
	// tokenPoll is how often a node that cannot enrol looks for a token.
	tokenPoll = 2 * time.Second
	// repeatAfter is how long a lasting problem stays out of the log.
	repeatAfter = 10 * time.Minute
)

// newBackoff waits from two thirds to all of a ceiling that doubles from firstRetry to longestWait.
func newBackoff() wait.Backoff {
	return wait.Backoff{Duration: firstRetry * 2 / 3, Cap: longestWait * 2 / 3, Factor: 2, Jitter: 0.5, Steps: math.MaxInt}
}

// Run enrols the node when it has no valid certificate, and renews the one it
// has. Failures are logged and retried; it returns nil when ctx ends. Call it
// once.
func (id *Identity) Run(ctx context.Context) error {
	r := &renewer{id: id, share: 0.7 + 0.2*rand.Float64(), backoff: newBackoff()}
	if err := id.files.settle(); err != nil {
		id.log.Warn("cannot finish saving the node's key", "error", err)
	}
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(r.step(ctx)):
		}
	}
}

// renewer is the state of Run.
type renewer struct {
	id      *Identity
	share   float64 // of a certificate's life, after which it is renewed
	backoff wait.Backoff

	// The request in progress. Every poll sends the same one.
	keyPEM, requestPEM []byte

	last *issued

	said   string
	saidAt time.Time
}

// issued is a certificate that this process obtained.
type issued struct {
	leaf            *x509.Certificate
	at              time.Time
	certPEM, keyPEM []byte
	saved           bool
}

// step does what is due, and returns how long to wait for the next.
func (r *renewer) step(ctx context.Context) time.Duration {
	pair, invalid := r.id.Certificate()
	if invalid == nil {
		r.save(ctx, pair)
		if left := time.Until(r.renewalTime(pair.Leaf)); left > 0 {
			return min(left, longestWait)
		}
	}
	token, _ := readToken(r.id.tokenFile) // Certificate's error says what is wrong with it.
	if invalid != nil && token == "" {
		r.say(ctx, slog.LevelError, "the node cannot connect without a valid certificate", "error", invalid)
		r.backoff = newBackoff()
		return tokenPoll
	}
	result, err := r.request(ctx, pair, token)
	if err == nil && result.State == enrolment.Issued {
		if err = r.accept(ctx, []byte(result.Certificate)); err == nil {
			r.backoff, r.said = newBackoff(), ""
			return firstRetry
		}
	}
	r.explain(ctx, result, err)
	return r.backoff.Step()
}

func (r *renewer) renewalTime(leaf *x509.Certificate) time.Time {
	start := leaf.NotBefore
	// Signers backdate by minutes, which would make a short certificate due on arrival.
	if r.last != nil && r.last.leaf.Equal(leaf) && r.last.at.After(start) {
		start = r.last.at
	}
	// In seconds, because a Duration ends at 292 years.
	life := float64(leaf.NotAfter.Unix() - start.Unix())
	return time.Unix(start.Unix()+int64(life*r.share), int64(start.Nanosecond()))
}

// request asks as the node if it can. The token also serves when the proxy no
// longer accepts a certificate that has not expired, as after a change of CA.
func (r *renewer) request(ctx context.Context, pair *tls.Certificate, token string) (result enrolment.Answer, err error) {
	if err := r.prepare(); err != nil {
		return enrolment.Answer{}, fmt.Errorf("make a certificate request: %w", err)
	}
	if pair != nil {
		if result, err = r.id.client.ask(ctx, pair, "", r.requestPEM); err == nil || token == "" {
			return result, err
		}
	}
	result, tokenErr := r.id.client.ask(ctx, nil, token, r.requestPEM)
	if tokenErr != nil {
		return enrolment.Answer{}, errors.Join(err, tokenErr)
	}
	return result, nil
}

// prepare makes the request. Its key is staged at once, so that after a
// restart the node waits for the same approval and does not ask for another.
func (r *renewer) prepare() error {
	if r.requestPEM != nil {
		return nil
	}
	keyPEM := r.id.files.stagedKey()
	key, err := keyutil.ParsePrivateKeyPEM(keyPEM)
	// While the last certificate is unsaved, the staged key is that one's.
	if err != nil || (r.last != nil && !r.last.saved) {
		if keyPEM, err = keyutil.MakeEllipticPrivateKeyPEM(); err != nil {
			return err
		}
		if key, err = keyutil.ParsePrivateKeyPEM(keyPEM); err != nil {
			return err
		}
		_ = r.id.files.stage(keyPEM) // A full disk must not stop a renewal; save reports it.
	}
	subject := certs.NodeSubject(r.id.node)
	r.keyPEM = keyPEM
	r.requestPEM, err = certutil.MakeCSR(key, &subject, nil, nil)
	return err
}

func (r *renewer) accept(ctx context.Context, certPEM []byte) error {
	keyPEM := r.keyPEM
	r.keyPEM, r.requestPEM = nil, nil
	pair, err := certs.ParseKeyPair(certPEM, keyPEM)
	if err == nil {
		err = r.check(pair.Leaf)
	}
	if err != nil {
		// This key's request would give the same certificate again.
		r.id.files.unstage()
		return fmt.Errorf("the certificate that the cluster issued is unusable: %w", err)
	}
	r.last = &issued{leaf: pair.Leaf, at: time.Now(), certPEM: certPEM, keyPEM: keyPEM}
	r.save(ctx, pair)
	r.id.adopt(pair)
	r.id.log.Info("got a certificate for the node", "node", r.id.node, "expires", pair.Leaf.NotAfter, "renewal", r.renewalTime(pair.Leaf))
	return nil
}

func (r *renewer) check(leaf *x509.Certificate) error {
	if name, err := certs.NodeName(leaf); err != nil || name != r.id.node {
		return fmt.Errorf("it is for %q", leaf.Subject)
	}
	if time.Now().After(leaf.NotAfter) {
		return fmt.Errorf("it expired at %s; check this node's clock", leaf.NotAfter.Format(time.RFC3339))
	}
	return nil
}

// save writes the pair in use, if this process obtained it and has yet to.
func (r *renewer) save(ctx context.Context, pair *tls.Certificate) {
	if r.last == nil || r.last.saved || !r.last.leaf.Equal(pair.Leaf) {
		return
	}
	if err := r.id.files.save(r.last.certPEM, r.last.keyPEM); err != nil {
		r.say(ctx, slog.LevelError, "cannot save the node's new certificate; using it from memory and retrying. A restart would lose it", "error", err)
		return
	}
	r.last.saved = true
}

func (r *renewer) explain(ctx context.Context, result enrolment.Answer, err error) {
	switch {
	case ctx.Err() != nil:
	case err != nil:
		r.say(ctx, slog.LevelWarn, "cannot get a certificate for the node; retrying", "error", err)
	case result.State == enrolment.Denied || result.State == enrolment.Failed:
		r.say(ctx, slog.LevelError, "the cluster refused the node's certificate request. To ask again: kubectl delete csr "+result.Name,
			"state", result.State, "reason", result.Message)
	case result.State == enrolment.Approved:
		r.say(ctx, slog.LevelInfo, "the node's certificate request is approved and waits for kube-controller-manager to sign it", "csr", result.Name)
	default:
		r.say(ctx, slog.LevelInfo, "the node's certificate request is pending. Unless the cluster approves it by itself: kubectl certificate approve "+result.Name)
	}
}

// say logs what is news, and what has lasted for a while.
func (r *renewer) say(ctx context.Context, level slog.Level, message string, args ...any) {
	line := message + fmt.Sprint(args...)
	if line == r.said && time.Since(r.saidAt) < repeatAfter {
		return
	}
	r.said, r.saidAt = line, time.Now()
	r.id.log.Log(ctx, level, message, append([]any{"node", r.id.node}, args...)...)
}
