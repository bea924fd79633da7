package rig

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

// GetWithRustls makes a GET with xh, whose TLS is that of most clients in Rust, and
// returns the body. It shows these clients' credential, and trusts only the CAs in roots.
func (c *Clients) GetWithRustls(ctx context.Context, path string, roots []byte) (string, error) {
	xh, err := Tool("xh")
	if err != nil {
		return "", err
	}
	dir, err := os.MkdirTemp(c.scratch, "xh-")
	if err != nil {
		return "", err
	}
	args := []string{"--ignore-stdin", "--body"}
	for flag, content := range map[string][]byte{"verify": roots, "cert": c.Config.CertData, "cert-key": c.Config.KeyData} {
		if len(content) == 0 {
			continue
		}
		if err := WriteFile(filepath.Join(dir, flag), content); err != nil {
			return "", err
		}
		args = append(args, "--"+flag, filepath.Join(dir, flag))
	}
	if c.Config.BearerToken != "" {
		args = append(args, "--auth-type", "bearer", "--auth", c.Config.BearerToken)
	}
	ctx, cancel := context.WithTimeout(ctx, Patience)
	defer cancel()
	cmd := exec.CommandContext(ctx, xh, append(args, c.Config.Host+path)...)
	cmd.Env = []string{"HOME=" + dir} // none of the user's settings or proxies
	out, err := cmd.CombinedOutput()
	if err != nil {
		err = fmt.Errorf("xh %s: %w: %s", path, err, out)
	}
	return string(out), err
}
