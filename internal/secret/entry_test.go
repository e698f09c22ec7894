package secret_test

import (
	"bytes"
	"fmt"
	"strings"
	"testing"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/configentry"
	"consul-auditor/internal/secret"
)

func entryWith(t *testing.T, fields string) *catalog.Entry {
	t.Helper()
	e, err := configentry.Parse([]byte(`{"Kind": "any", "Name": "web", ` + fields + `}`))
	if err != nil {
		t.Fatal(err)
	}
	return e
}

func TestCredentialsInEntries(t *testing.T) {
	m := secret.New([]byte("key"), nil, []secret.Field{{Owner: "web", Path: "Marked"}})
	empty := entryWith(t, `"Routes": [{}]`)
	for _, fields := range []string{
		`"PrivateKey": "-----BEGIN EC PRIVATE KEY-----\n%s\n-----END EC PRIVATE KEY-----"`,
		`"Meta": {"api_token": "%s"}`,
		`"Routes": [{"Destination": {"Service": "a", "RequestHeaders": {"Set": {"Authorization": "Bearer \"%s\""}}}}]`,
		`"Routes": [{"Destination": {"RequestHeaders": {"Add": {"Cookie": "%s"}}}}]`,
		`"Routes": [{"Match": {"HTTP": {"PathExact": "/", "Header": [{"Name": "X-Api-Key", "Exact": "%s"}]}}}]`,
		`"Config": {"envoy_tracing_json": "{\"metadata\": [{\"key\": \"authorization\", \"value\": \"%s\"}]}"}`,
		`"Config": {"envoy_listener_json": "{\"private_key\": {\"inline_string\": \"%s\"}}", "protocol": "http"}`,
		`"EnvoyExtensions": [{"Name": "x", "Arguments": {"url": "https://user:%s@example.com"}}]`,
		`"JSONWebKeySet": {"Local": {"JWKS": "%s"}}, "Issuer": "a"`,
		`"Meta": {"api.key": "%s"}`,
		`"Config": {"private_key": {"inline": "%s"}}`,
		`"EnvoyExtensions": [{"Name": "builtin/lua", "Arguments": {"Script": "h:headers():add(\"Authorization\", \"Bearer %s\")"}}]`,
		`"EnvoyExtensions": [{"Name": "builtin/lua", "Arguments": {"Script": "function f()\n  local t = 'Bearer %s'\nend"}}]`,
		`"Marked": [{"Port": 1, "Hosts": ["%s"]}]`,
	} {
		before, after := entryWith(t, fmt.Sprintf(fields, "QZ1")), entryWith(t, fmt.Sprintf(fields, "QZ2"))
		masked := m.Entry(before)
		if bytes.Contains(masked.Body, []byte("QZ")) || !bytes.Contains(before.Body, []byte("QZ")) {
			t.Errorf("masking %s gave %s", before.Body, masked.Body)
		}
		if again := m.Entry(masked); !bytes.Equal(again.Body, masked.Body) {
			t.Errorf("masking %s again gave %s", masked.Body, again.Body)
		}
		raw, stored := configentry.Compare(before, after), configentry.Compare(masked, m.Entry(after))
		if len(raw) != 1 || len(stored) != 1 || raw[0].Field != stored[0].Field {
			t.Errorf("raw entries differ in %v, masked ones in %v", raw, stored)
		}
		for _, change := range append(raw, configentry.Compare(empty, after)...) {
			if shown := m.EntryValue("web", change.Field, change.After); strings.Contains(shown.String(), "QZ") {
				t.Errorf("%s shows as %s", change.Field, shown)
			}
		}
	}
}

func TestHarmlessEntryIsNotMasked(t *testing.T) {
	e := entryWith(t, `"Config": {"envoy_tracing_json": "{ \"name\": \"zipkin\" }"}, "Services": [{"Name": "auth", "KeyFile": "/k.pem"}],
		"Sources": [{"Name": "token", "Action": "allow"}], "Locations": [{"Cookie": {"Name": "session"}}],
		"HashPolicies": [{"Field": "cookie", "CookieConfig": {"Path": "/"}}],
		"Subsets": {"auth": {"Filter": "Service.Meta.v == 1"}}, "JSONWebKeySet": {"Remote": {"URI": "https://a/keys"}}`)
	if masked := secret.New([]byte("key"), nil, nil).Entry(e); !bytes.Equal(masked.Body, e.Body) {
		t.Errorf("got %s", masked.Body)
	}
}
