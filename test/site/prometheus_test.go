//go:build node

package site

import (
	"context"
	"fmt"
	"net/url"
	"path/filepath"

	"github.com/tidwall/gjson"

	"edgeproxy.io/edgeproxy/test/rig"
)

type prometheus struct{ rig.Admin }

// startPrometheus does not wait until it answers.
func (s scenario) startPrometheus(config string) prometheus {
	s.Helper()
	dir, address := s.TempDir(), rig.Must(rig.FreeAddr())(s)
	rig.Check(s, rig.WriteFile(filepath.Join(dir, "config.yaml"), []byte(config)))
	rig.NewProcess(s, &rig.Process{Name: "prometheus", Path: rig.Must(rig.Tool("prometheus"))(s), LogFile: filepath.Join(dir, "log"), Args: []string{
		"--config.file=" + filepath.Join(dir, "config.yaml"), "--storage.tsdb.path=" + filepath.Join(dir, "data"), "--web.listen-address=" + address,
	}})
	return prometheus{rig.Admin{AdminAddr: address}}
}

// value returns that of a query's first result.
func (p prometheus) value(ctx context.Context, query string) (float64, error) {
	answer, err := p.Get(ctx, "/api/v1/query?query="+url.QueryEscape(query))
	value := gjson.Get(answer, "data.result.0.value.1")
	if err == nil && !value.Exists() {
		err = fmt.Errorf("%s has no result: %s", query, answer)
	}
	return value.Float(), err
}
