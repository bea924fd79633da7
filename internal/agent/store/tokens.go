package store

import (
	"crypto/sha256"
	"encoding/hex"
	"time"

	"edgeproxy.io/edgeproxy/internal/agent/disk"
)

// identity is what the API server last said about a token.
type identity struct {
	owner    string
	reviewed time.Time // zero if that was before the agent started
	idle     time.Duration
}

// fingerprint keeps callers' tokens off the disk.
func fingerprint(token string) string {
	sum := sha256.Sum256([]byte(token))
	return hex.EncodeToString(sum[:])
}

// Identity returns the owner that a token was last seen to belong to, and when.
func (s *Store) Identity(token string) (owner string, reviewed time.Time, ok bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	id := s.identities[fingerprint(token)]
	if id == nil {
		return "", time.Time{}, false
	}
	id.idle = 0
	return id.owner, id.reviewed, true
}

// SetIdentity records that the API server accepts a token.
func (s *Store) SetIdentity(token, owner string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	key := fingerprint(token)
	if old := s.identities[key]; old == nil || old.owner != owner {
		s.Disk.Write(disk.Put(identitiesBucket, key, []byte(owner)))
	}
	s.identities[key] = &identity{owner: owner, reviewed: time.Now()}
}

// ForgetIdentity records that the API server refuses a token.
func (s *Store) ForgetIdentity(token string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.forgetIdentity(token)
}

func (s *Store) forgetIdentity(token string) { s.dropIdentity(fingerprint(token)) }

func (s *Store) dropIdentity(key string) {
	if s.identities[key] != nil {
		delete(s.identities, key)
		s.Disk.Write(disk.Delete(identitiesBucket, key))
	}
}

// TokenRequest is what the node asks a pod's token for.
type TokenRequest struct {
	Namespace      string   `json:"namespace"`
	ServiceAccount string   `json:"serviceAccount"`
	PodUID         string   `json:"podUID"`
	Audiences      []string `json:"audiences,omitempty"`
}

// issued is the last token for one TokenRequest.
type issued struct {
	podUID      string
	response    []byte
	fingerprint string        // of the token
	orphaned    time.Duration // for how long its pod has not been on the node
}

// KeepToken records the API server's TokenRequest, as JSON. Nil removes it.
func (s *Store) KeepToken(r TokenRequest, response []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	key := jsonKey(r)
	s.dropToken(key)
	if response != nil {
		s.issued[key] = newIssued(r, response)
		s.Disk.Write(disk.Put(tokensBucket, key, response))
	}
}

func (s *Store) dropToken(key string) {
	if s.issued[key] != nil {
		delete(s.issued, key)
		s.Disk.Write(disk.Delete(tokensBucket, key), disk.Erase())
	}
}

// KeptToken returns what KeepToken recorded, or nil.
func (s *Store) KeptToken(r TokenRequest) []byte {
	s.mu.Lock()
	defer s.mu.Unlock()
	if kept := s.issued[jsonKey(r)]; kept != nil {
		return kept.response
	}
	return nil
}
