// Package credential holds the credentials and the CA by which Alertmanager and Traefik are reached.
package credential

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
)

// Access is how one kind of server is reached. The zero value has no credentials, and trusts the system's CAs.
type Access struct {
	// Token is a bearer token. Username and Password are for basic authentication.
	Token, Username, Password string
	// Reread gives the token and the password as their files have them now. It may be nil.
	Reread func() (token, password string)
	// CA holds the PEM certificates to trust in the place of the system's, or is empty.
	CA []byte
}

// ParseURL checks a server's address. Its errors name the server's program, and do not quote the address.
func ParseURL(program, raw string) (*url.URL, error) {
	parsed, err := url.Parse(strings.TrimRight(strings.TrimSpace(raw), "/"))
	switch {
	case err != nil, parsed.Host == "", parsed.Scheme != "http" && parsed.Scheme != "https", strings.ContainsAny(raw, "?#"):
		return nil, fmt.Errorf("a URL of %s must be like http://HOST:PORT", program)
	case parsed.User != nil:
		return nil, fmt.Errorf("a URL of %s must hold no credentials: use %s.username and password_file", program, strings.ToLower(program))
	}
	return parsed, nil
}

// URL is ParseURL that also refuses an address to which the credentials would go in the clear.
func (a Access) URL(program, raw string) (*url.URL, error) {
	parsed, err := ParseURL(program, raw)
	if err == nil && a.Authorization() != "" && !IsPrivate(parsed) {
		return nil, fmt.Errorf("with credentials, a URL of %s must be https, or http on loopback", program)
	}
	return parsed, err
}

// Transport checks the settings, and gives a transport that trusts the CA.
func (a Access) Transport(program string) (*http.Transport, error) {
	switch {
	case a.Token != "" && a.Username != "":
		return nil, fmt.Errorf("give %s either a token or a username", program)
	case (a.Username == "") != (a.Password == ""):
		return nil, fmt.Errorf("a username for %s needs a password, and a password a username", program)
	}
	transport := http.DefaultTransport.(*http.Transport).Clone()
	if len(a.CA) > 0 {
		transport.TLSClientConfig = &tls.Config{RootCAs: x509.NewCertPool()}
		if !transport.TLSClientConfig.RootCAs.AppendCertsFromPEM(a.CA) {
			return nil, fmt.Errorf("%s.ca_file holds no PEM certificate", strings.ToLower(program))
		}
	}
	return transport, nil
}

// Authorization is the header's value, or "". It keeps to the first credentials while their file is being replaced.
func (a Access) Authorization() string {
	var token, password string
	if a.Reread != nil {
		token, password = a.Reread()
	}
	switch {
	case a.Token != "":
		return "Bearer " + cmp.Or(token, a.Token)
	case a.Username != "":
		return "Basic " + base64.StdEncoding.EncodeToString([]byte(a.Username+":"+cmp.Or(password, a.Password)))
	}
	return ""
}

// IsPrivate reports whether a credential that is sent to the URL stays out of sight: it is https, or http on loopback.
func IsPrivate(u *url.URL) bool {
	address, _ := netip.ParseAddr(u.Hostname())
	loopback := address.IsLoopback() || u.Hostname() == "localhost"
	if u.Scheme == "http" {
		return loopback
	}
	return u.Scheme == "https"
}
