// Package compat checks that the checkout keeps what each commit in
// releases.txt promised: its Go API, flags, config keys, metrics, wire protocol
// and data folder. The tests build those commits from git history, so they have
// the build tag compat. Run them with `make compat`.
//
// What a release promised is read from its own source and binary. Additions pass.
package compat
