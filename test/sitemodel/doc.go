// Package sitemodel runs whole sites in one process, on a simulated network and
// clock. The proxy's directory, the agents' exchange with its TLS and memberlist,
// their local layers and their disks are the real ones.
package sitemodel
