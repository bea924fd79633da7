package rig

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func (c *Cluster) etcdDir() string { return filepath.Join(c.Dir, "etcd") }

func (c *Cluster) defineEtcd() (err error) {
	var client, peer string
	if err := fillAddrs(&client, &peer); err != nil {
		return err
	}
	c.etcdURL = "http://" + client
	c.Etcd, err = c.define("etcd", []string{
		"--data-dir=" + c.etcdDir(),
		"--listen-client-urls=" + c.etcdURL,
		"--advertise-client-urls=" + c.etcdURL,
		"--listen-peer-urls=http://" + peer,
		"--initial-advertise-peer-urls=http://" + peer,
		"--initial-cluster=default=http://" + peer,
		"--unsafe-no-fsync",
		"--log-level=warn",
	})
	return err
}

func (c *Cluster) startEtcd(ctx context.Context) error {
	if err := c.Etcd.Start(); err != nil {
		return err
	}
	return c.Etcd.Await(ctx, func() error {
		_, err := fetch(ctx, nil, http.MethodGet, c.etcdURL+"/health", "")
		return err
	})
}

// Seeder stores objects straight in etcd, which takes a fraction of the time that
// the API server does. Nothing admits, defaults or validates them.
type Seeder struct {
	url    string
	client http.Client
}

// NewSeeder returns a Seeder for up to some concurrent callers. Close it afterwards.
func (c *Cluster) NewSeeder(callers int) *Seeder {
	return &Seeder{c.etcdURL + "/v3/kv/put", http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: callers}}}
}

// Close ends the connections to etcd.
func (s *Seeder) Close() { s.client.CloseIdleConnections() }

// Put stores an encoded object under a key such as pods/NAMESPACE/NAME.
func (s *Seeder) Put(ctx context.Context, key string, object []byte) error {
	body, err := json.Marshal(map[string][]byte{"key": []byte("/registry/" + key), "value": object})
	if err != nil {
		return err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, s.url, bytes.NewReader(body))
	if err != nil {
		return err
	}
	response, err := s.client.Do(request)
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	answer, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("put %s in etcd: %s: %s", key, response.Status, answer)
	}
	return err
}

// Compact discards etcd's history. The API server's watch cache keeps its own,
// so to force its clients to list again, follow with RestartAPIServer.
func (c *Cluster) Compact(ctx context.Context) error {
	body, err := fetch(ctx, nil, http.MethodPost, c.etcdURL+"/v3/maintenance/status", "{}")
	if err != nil {
		return fmt.Errorf("read etcd's revision: %w", err)
	}
	var status struct {
		Header struct {
			Revision string `json:"revision"`
		} `json:"header"`
	}
	if err := json.Unmarshal(body, &status); err != nil {
		return fmt.Errorf("read etcd's revision: %w", err)
	}
	body, err = fetch(ctx, nil, http.MethodPost, c.etcdURL+"/v3/kv/compaction", fmt.Sprintf(`{"revision":%q}`, status.Header.Revision))
	if err != nil && !bytes.Contains(body, []byte("has been compacted")) {
		return fmt.Errorf("compact etcd: %w", err)
	}
	return nil
}

// Snapshot copies etcd's data, stopping etcd meanwhile, and returns the copy
// for Restore.
func (c *Cluster) Snapshot(ctx context.Context) (string, error) {
	snapshot, err := os.MkdirTemp(c.Dir, "snapshot-")
	if err != nil {
		return "", err
	}
	c.Etcd.Kill()
	if err := os.CopyFS(snapshot, os.DirFS(c.etcdDir())); err != nil {
		return "", fmt.Errorf("copy etcd's data: %w", err)
	}
	if err := c.startEtcd(ctx); err != nil {
		return "", err
	}
	// The API server redials after a pause, and is no use until then.
	return snapshot, c.APIServer.Await(ctx, func() error {
		_, err := c.Client.CoreV1().Namespaces().Get(ctx, "default", metav1.GetOptions{})
		return err
	})
}

// Restore takes the cluster back to a Snapshot, resource versions included. It
// restarts etcd and the API server.
func (c *Cluster) Restore(ctx context.Context, snapshot string) error {
	c.APIServer.Kill()
	c.Etcd.Kill()
	if err := os.RemoveAll(c.etcdDir()); err != nil {
		return err
	}
	if err := os.CopyFS(c.etcdDir(), os.DirFS(snapshot)); err != nil {
		return fmt.Errorf("restore etcd's data: %w", err)
	}
	if err := c.startEtcd(ctx); err != nil {
		return err
	}
	return c.StartAPIServer(ctx)
}
