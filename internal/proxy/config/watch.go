package config

import (
	"context"
	"fmt"
	"os"
	"time"

	"edgeproxy.io/edgeproxy/internal/textfile"
)

const pollInterval = time.Second

// Watch follows the file from which loaded came, until ctx ends. Whenever the
// content changes, and at once on each signal from reload (which may be nil), it
// calls changed with the new config or with what is wrong with the file. Calls
// come one at a time.
//
// It polls the content, so writes in place, renames and swapped symlinks all
// look alike, and an edit made since Load is not missed. It loads only content
// that two successive looks agree on, and so not a file that is being written.
func Watch(ctx context.Context, loaded *Config, reload <-chan os.Signal, changed func(*Config, error)) {
	ticker := time.NewTicker(pollInterval)
	defer ticker.Stop()

	from := loaded.source
	reported := look{content: string(from.content)}
	previous := reported
	for {
		forced := false
		select {
		case <-ctx.Done():
			return
		case <-reload:
			forced = true
		case <-ticker.C:
		}
		content, err := textfile.ReadRaw(from.path, maxFileSize)
		now := look{content: string(content)}
		if err != nil {
			now.failure = err.Error()
		}
		if forced || now == previous && now != reported {
			reported = now
			if err != nil {
				changed(nil, fmt.Errorf("%s: %w", from.path, err))
			} else {
				changed(Parse(from.path, content, from.registry))
			}
		}
		previous = now
		// A slow reload must not bring two looks close together.
		ticker.Reset(pollInterval)
	}
}

// look is what one reading of the file gave.
type look struct{ content, failure string }
