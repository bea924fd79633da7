// Package trust adds the agent's CA to the values from which pods learn the
// cluster's, and removes it from what they write back.
package trust

import (
	"bytes"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"regexp"
	"slices"
)

const endOfCertificate = "-----END CERTIFICATE-----"

// CA is the agent's own. It is safe for concurrent use.
type CA struct {
	pem []byte
	// traces are parts of pem as they appear in it, in its base64 and in the base64 of that.
	traces [][]byte
	// inKubeconfig finds a key, and the bundle that follows it in base64.
	inKubeconfig *regexp.Regexp
}

// New takes the CA's certificate in PEM.
func New(certificate []byte) *CA {
	// The line before the last has 64 characters of the signature, which no other CA shares.
	lines := bytes.Split(bytes.TrimSpace(certificate), []byte("\n"))
	line := lines[max(len(lines)-3, 0)]
	traces := [][]byte{line}
	for _, once := range encodings(line) {
		traces = append(append(traces, once), encodings(once)...)
	}
	return &CA{certificate, traces, regexp.MustCompile(`(certificate-authority-data"?: *["']?)([A-Za-z0-9+/]+=*)`)}
}

// encodings returns what the base64 of any text with part in it contains, for each alignment.
func encodings(part []byte) (all [][]byte) {
	for skip := range min(3, len(part)) {
		whole := (len(part) - skip) / 3 * 3
		all = append(all, base64.StdEncoding.AppendEncode(nil, part[skip:skip+whole]))
	}
	return all
}

// AppendTo returns a bundle of CAs with this one at its end.
func (c *CA) AppendTo(bundle []byte) []byte {
	return slices.Concat(bytes.TrimSuffix(bundle, []byte("\n")), []byte("\n"), c.pem)
}

// AddBeside adds the CA to a value that trusts the cluster's: a bundle of CAs, or a
// kubeconfig with one. It returns any other value as it is.
func (c *CA) AddBeside(value []byte, isClusters func(*x509.Certificate) bool) []byte {
	return c.editBundles(value, func(bundle []byte) []byte {
		if bytes.Contains(bundle, c.pem) || !slices.ContainsFunc(Authorities(bundle), isClusters) {
			return bundle
		}
		return c.AppendTo(bundle)
	})
}

// MayBeIn reports quickly whether a request's body, in any format, can hold the CA.
func (c *CA) MayBeIn(body []byte) bool {
	return slices.ContainsFunc(c.traces, func(trace []byte) bool { return bytes.Contains(body, trace) })
}

// Remove undoes AppendTo and AddBeside. It leaves a value that is this CA alone.
func (c *CA) Remove(value []byte) []byte {
	return c.editBundles(value, func(bundle []byte) []byte {
		const end = endOfCertificate + "\n"
		bundle = bytes.ReplaceAll(bundle, slices.Concat([]byte(end), c.pem), []byte(end))
		if before, found := bytes.CutSuffix(bundle, c.pem); found && len(Authorities(before)) > 0 {
			return before
		}
		return bundle
	})
}

// editBundles applies edit to the value itself, and to each bundle that it has as a kubeconfig.
func (c *CA) editBundles(value []byte, edit func([]byte) []byte) []byte {
	return c.inKubeconfig.ReplaceAllFunc(edit(value), func(match []byte) []byte {
		parts := c.inKubeconfig.FindSubmatch(match)
		return slices.Concat(parts[1], []byte(InBase64(string(parts[2]), edit)))
	})
}

// InBase64 applies edit to what a text encodes. It returns the text if that is not base64.
func InBase64(text string, edit func([]byte) []byte) string {
	decoded, err := base64.StdEncoding.DecodeString(text)
	if err != nil {
		return text
	}
	if edited := edit(decoded); !bytes.Equal(edited, decoded) {
		return base64.StdEncoding.EncodeToString(edited)
	}
	return text
}

// Authorities returns the certificates of a bundle of CAs, which may have comments.
// It returns none for anything else in PEM, such as a server's chain or a key pair,
// or for a file of another format that quotes a certificate.
func Authorities(bundle []byte) (all []*x509.Certificate) {
	for {
		block, rest := pem.Decode(bundle)
		if block == nil {
			break
		}
		if block.Type != "CERTIFICATE" {
			return nil
		}
		// The bundles of public CAs have some that Go does not parse.
		if certificate, err := x509.ParseCertificate(block.Bytes); err == nil {
			if !certificate.IsCA && !bytes.Equal(certificate.RawIssuer, certificate.RawSubject) {
				return nil
			}
			all = append(all, certificate)
		}
		bundle = rest
	}
	for line := range bytes.Lines(bundle) {
		if line = bytes.TrimSpace(line); len(line) > 0 && line[0] != '#' {
			return nil
		}
	}
	return all
}
