package site

import (
	"crypto/ed25519"
	"crypto/rand"
	"encoding/json"
	"net/netip"
	"strings"
	"time"

	"edgeproxy.io/edgeproxy/internal/agent/disk"
	"edgeproxy.io/edgeproxy/internal/agent/local"
	"edgeproxy.io/edgeproxy/internal/wire/roster"
)

// Bucket has the site on disk; docs/store.md gives the format.
const Bucket = "site"

const (
	selfKey    = "self"
	rosterKey  = "roster"
	cloudKey   = "cloud"
	peerPrefix = "peer/"
)

// startGrace is how long the stored report of a peer stands after the agent starts.
const startGrace = 4 * time.Second

type storedSelf struct {
	// Seed is the node's private key.
	Seed []byte `json:"seed"`
	// Address is what Listen, the flag's value, stood for when the port last opened.
	Listen  string         `json:"listen"`
	Address netip.AddrPort `json:"address"`
}

type storedRoster struct {
	roster.Roster
	Digest string `json:"digest"`
}

// storedPeer is a peer that has been reached.
type storedPeer struct {
	Member roster.Member    `json:"member"`
	Report local.SiteReport `json:"report"`
	Lost   bool             `json:"lost,omitempty"`
}

// load takes over the disk's records. What does not parse is fetched or made again.
func (s *Site) load(stored map[string][]byte) storedSelf {
	self := decodeStored[storedSelf](s, stored, selfKey)
	if len(self.Seed) != ed25519.SeedSize {
		self.Seed = make([]byte, ed25519.SeedSize)
		_, _ = rand.Read(self.Seed) // it never fails
	}
	s.roster, s.cloud = decodeStored[storedRoster](s, stored, rosterKey), decodeStored[cloudState](s, stored, cloudKey)
	s.publishedCloud = s.cloud
	s.addPeers()
	for key := range stored {
		name, isPeer := strings.CutPrefix(key, peerPrefix)
		if !isPeer {
			continue
		}
		record, p := decodeStored[storedPeer](s, stored, key), s.peers[name]
		if p == nil || !p.Equal(record.Member) {
			s.Disk.Write(disk.Delete(Bucket, key))
			continue
		}
		p.report, p.lostAt = &record.Report, time.Now()
		if !record.Lost {
			p.lostAt = p.lostAt.Add(startGrace)
		}
	}
	return self
}

func decodeStored[T any](s *Site, stored map[string][]byte, key string) (record T) {
	var decoded T
	if stored[key] == nil {
		return record
	}
	if err := json.Unmarshal(stored[key], &decoded); err != nil {
		s.Log.Warn("discarding a stored record", "bucket", Bucket, "key", key, "error", err)
		return record
	}
	return decoded
}

func (s *Site) saveSelf(self storedSelf) {
	s.Disk.Write(disk.Put(Bucket, selfKey, []byte(disk.JSON(self))))
}
