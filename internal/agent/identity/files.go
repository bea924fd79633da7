package identity

import (
	"bytes"
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"edgeproxy.io/edgeproxy/internal/atomicfile"
	"edgeproxy.io/edgeproxy/internal/certs"
	"edgeproxy.io/edgeproxy/internal/textfile"
	"edgeproxy.io/edgeproxy/internal/wire/enrolment"
)

// files is the identity on disk. Two files cannot be replaced at once, so a new
// key first waits in a third: stage the key, replace the certificate, promote
// the key. At every step the certificate matches one of the two keys.
type files struct {
	cert, key string
}

func (f files) nextKey() string { return f.key + ".next" }

// load reports whether the pair's key is still waiting to be promoted.
func (f files) load() (pair *tls.Certificate, staged bool, err error) {
	pair, err = f.loadWith(f.key)
	if err != nil {
		if pair, nextErr := f.loadWith(f.nextKey()); nextErr == nil {
			return pair, true, nil
		}
		return nil, false, fmt.Errorf("load certificate %s with key %s: %w", f.cert, f.key, err)
	}
	return pair, false, nil
}

func (f files) loadWith(keyFile string) (*tls.Certificate, error) {
	certPEM, certErr := os.ReadFile(f.cert)
	keyPEM, keyErr := os.ReadFile(keyFile)
	if err := cmp.Or(certErr, keyErr); err != nil {
		return nil, err
	}
	return certs.ParseKeyPair(certPEM, keyPEM)
}

// settle finishes a save that was interrupted.
func (f files) settle() error {
	if _, err := f.loadWith(f.nextKey()); err != nil {
		return nil //nolint:nilerr // No key is staged, or its certificate has yet to come.
	}
	if _, staged, _ := f.load(); staged {
		return atomicfile.Rename(f.nextKey(), f.key)
	}
	return os.Remove(f.nextKey())
}

// stagedKey returns the key of a request that an earlier run left unanswered.
func (f files) stagedKey() []byte {
	if f.settle() != nil {
		return nil
	}
	keyPEM, _ := os.ReadFile(f.nextKey())
	return keyPEM
}

func (f files) stage(keyPEM []byte) error {
	if old, err := os.ReadFile(f.nextKey()); err == nil && bytes.Equal(old, keyPEM) {
		return nil
	}
	if err := errors.Join(f.settle(), os.MkdirAll(filepath.Dir(f.key), 0o700), os.MkdirAll(filepath.Dir(f.cert), 0o700)); err != nil {
		return err
	}
	return atomicfile.Write(f.nextKey(), keyPEM, 0o600)
}

// unstage gives up a pending request's key, and never the certificate's.
func (f files) unstage() {
	if f.settle() == nil {
		_ = os.Remove(f.nextKey()) // One that stays is given up again.
	}
}

// keepUnusable copies aside files that are not a pair. They may be something
// else altogether, named by mistake.
func (f files) keepUnusable() error {
	if _, _, err := f.load(); err == nil {
		return nil
	}
	for _, path := range []string{f.cert, f.key} {
		data, err := os.ReadFile(path)
		if err == nil && len(data) > 0 {
			err = atomicfile.Write(path+".unusable", data, 0o600)
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

func (f files) save(certPEM, keyPEM []byte) error {
	if err := errors.Join(f.keepUnusable(), f.stage(keyPEM)); err != nil {
		return err
	}
	if filepath.Clean(f.cert) == filepath.Clean(f.key) {
		certPEM = slices.Concat(certPEM, []byte("\n"), keyPEM)
	}
	if err := atomicfile.Write(f.cert, certPEM, 0o600); err != nil {
		return err
	}
	return f.settle()
}

// readToken takes the file as any editor or shell saves it. Its errors never
// quote the content.
func readToken(path string) (string, error) {
	if path == "" {
		return "", errors.New("no token file was given")
	}
	const maxFileSize = 1 << 20
	data, err := textfile.Read(path, maxFileSize)
	if err != nil {
		return "", fmt.Errorf("%s: %w", path, err)
	}
	token := strings.TrimSpace(string(data))
	if !enrolment.IsToken(token) {
		return "", fmt.Errorf("%s must hold one token and nothing else", path)
	}
	return token, nil
}
