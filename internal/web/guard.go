package web

import (
	"crypto/sha256"
	"crypto/subtle"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
)

// guard lets a request through to the reports only if it may read them.
func guard(c Config, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case c.Token != "" && !sameToken(credential(r), c.Token):
			w.Header().Set("WWW-Authenticate", challengeFor(r))
			http.Error(w, "Give AUDITOR_HTTP_TOKEN as a bearer token, or as the password with any user name.", http.StatusUnauthorized)
		case c.Token == "" && !c.ProxyAuthenticates && !isLoopbackName(r.Host):
			// Else any web page could point a name of its own at 127.0.0.1 and read the report (DNS rebinding).
			http.Error(w, "Without AUDITOR_HTTP_TOKEN, reports are served only to localhost and loopback addresses.", http.StatusForbidden)
		default:
			next.ServeHTTP(w, r)
		}
	})
}

// challengeFor spares an open page's poll the browser's password prompt, which would keep the answer from its script.
func challengeFor(r *http.Request) string {
	if isPoll := r.Header.Get("If-None-Match") != ""; isPoll {
		return `Bearer realm="auditor"`
	}
	return `Basic realm="auditor", charset="UTF-8"`
}

func credential(r *http.Request) string {
	if scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " "); strings.EqualFold(scheme, "Bearer") {
		return strings.TrimSpace(token)
	}
	_, password, _ := r.BasicAuth()
	return password
}

// sameToken compares digests, so that its time tells nothing of the token's length either.
func sameToken(given, token string) bool {
	a, b := sha256.Sum256([]byte(given)), sha256.Sum256([]byte(token))
	return subtle.ConstantTimeCompare(a[:], b[:]) == 1
}

func isLoopbackName(host string) bool {
	name := strings.TrimSuffix(strings.ToLower((&url.URL{Host: host}).Hostname()), ".")
	ip, err := netip.ParseAddr(name)
	isLoopbackIP := err == nil && ip.IsLoopback()
	return name == "localhost" || isLoopbackIP
}
