// Command dashboards writes the Grafana dashboards in configs/grafana:
//
//	go -C hack/dashboards run .
package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"

	"github.com/grafana/grafana-foundation-sdk/go/dashboard"
)

const folder = "../../configs/grafana"

func main() {
	if err := write(); err != nil {
		fmt.Fprintln(os.Stderr, "error:", err)
		os.Exit(1)
	}
}

func write() error {
	files, err := generate()
	if err != nil {
		return err
	}
	for name, content := range files {
		if err := os.WriteFile(filepath.Join(folder, name), content, 0o644); err != nil {
			return err
		}
	}
	return nil
}

// generate returns the content of each file, by its name.
func generate() (map[string][]byte, error) {
	files := map[string][]byte{}
	for uid, builder := range map[string]*dashboard.DashboardBuilder{fleetUID: fleet(), nodeUID: node()} {
		board, err := builder.Build()
		if err != nil {
			return nil, fmt.Errorf("building %s: %w", uid, err)
		}
		for i, entry := range board.Panels {
			if id := uint32(i + 1); entry.Panel != nil {
				entry.Panel.Id = &id
			} else {
				entry.RowPanel.Id = id
			}
		}
		var content bytes.Buffer
		encoder := json.NewEncoder(&content)
		encoder.SetIndent("", "  ")
		if err := encoder.Encode(board); err != nil {
			return nil, fmt.Errorf("encoding %s: %w", uid, err)
		}
		files[uid+".json"] = content.Bytes()
	}
	return files, nil
}
