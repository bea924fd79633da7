package app

import (
	"fmt"
	"io"
	"log/slog"

	"github.com/spf13/cobra"
	"k8s.io/klog/v2"
)

type logFlags struct{ level, format string }

func (f *logFlags) register(root *cobra.Command) {
	root.PersistentFlags().StringVar(&f.level, "log-level", "info", "the least `level` to log: debug, info, warn or error")
	root.PersistentFlags().StringVar(&f.format, "log-format", "text", "the `format` of the log: text or json")
}

// start returns the logger that the flags describe, and routes the log of the
// Kubernetes libraries into it.
func (f *logFlags) start(w io.Writer) (*slog.Logger, error) {
	var level slog.Level
	if err := level.UnmarshalText([]byte(f.level)); err != nil {
		return nil, fmt.Errorf("--log-level is %q; use debug, info, warn or error", f.level)
	}
	// Below debug, client-go logs the bodies of requests, Secrets included.
	options := &slog.HandlerOptions{Level: max(level, slog.LevelDebug)}

	var log *slog.Logger
	switch f.format {
	case "text":
		log = slog.New(slog.NewTextHandler(w, options))
	case "json":
		log = slog.New(slog.NewJSONHandler(w, options))
	default:
		return nil, fmt.Errorf("--log-format is %q; use text or json", f.format)
	}
	klog.SetSlogLogger(log)
	return log, nil
}
