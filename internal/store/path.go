package store

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"consul-auditor/internal/ascii"

	"github.com/adrg/xdg"
)

// loopbackHosts are spellings of one host. The first names a new file.
var loopbackHosts = []string{"127.0.0.1", "localhost", "::1"}

// DefaultPath names the state file of the Consul at the address.
func DefaultPath(consulAddress string) (string, error) {
	xdg.Reload()
	if !filepath.IsAbs(xdg.StateHome) {
		return "", errors.New("no folder for the state file: set XDG_STATE_HOME, or use --state or --no-state")
	}
	address := strings.TrimRight(strings.TrimPrefix(consulAddress, "http://"), "/")
	// Credentials are no part of a cluster's identity, or of a file name.
	address = address[strings.LastIndexByte(address, '@')+1:]
	address = strings.TrimPrefix(address, "https://")

	host, port, _ := net.SplitHostPort(address)
	if !slices.Contains(loopbackHosts, strings.ToLower(host)) {
		return pathFor(address), nil
	}
	for _, spelling := range append([]string{host}, loopbackHosts...) {
		path := pathFor(net.JoinHostPort(spelling, port))
		if _, err := os.Stat(path); err == nil {
			return path, nil
		}
	}
	return pathFor(net.JoinHostPort(loopbackHosts[0], port)), nil
}

func pathFor(address string) string {
	readable := strings.Map(func(r rune) rune {
		if ascii.IsLower(r) || ascii.IsDigit(r) || r == '.' || r == '-' {
			return r
		}
		return '_'
	}, strings.ToLower(address))
	sum := sha256.Sum256([]byte(address))
	return filepath.Join(xdg.StateHome, "auditor", fmt.Sprintf("%.60s-%x.db", readable, sum[:4]))
}
