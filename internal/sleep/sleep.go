// Package sleep is time.Sleep for work that ends with a context.
package sleep

import (
	"context"
	"time"
)

// For waits until d has passed or ctx has ended, and reports whether ctx goes on.
func For(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
	return ctx.Err() == nil
}
