// Package systemd holds the agent's unit, so that `edgeproxy join` installs the
// same file as an installation by hand.
package systemd

import _ "embed" // for go:embed

// AgentUnit is the text of edgeproxy-agent.service.
//
//go:embed edgeproxy-agent.service
var AgentUnit string
