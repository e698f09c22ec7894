package secret_test

import (
	"fmt"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/secret"
	"consul-auditor/internal/testkit/testenv"
)

var hiding = []string{
	"password=%s", "basic_auth=admin:%s", "DB_PASSWORD=%s", "db.pass=%s", "api-key=%s", "authToken=%s", "client_secret: %s", `token = "%s"`, `{"secret":"%s"}`, `{\"token\":\"%s\"}`,
	"postgres://app:%s@db:5432/x", "dsn=app:%s@tcp(db)/x", "https://h/?a=b&access_token=%s&c=d", "Authorization: Bearer %s",
	"traefik.http.middlewares.a.basicauth.users=admin:%s", "traefik.http.middlewares.a.headers.customrequestheaders.X-Api-Key=%s",
	"postgres://app:a/%s@db/x", "https://0123456789%s@git.example/x", "SECRET_KEY_BASE=%s", "password2=%s", "token_prod=%s",
	"admin:$apr1$salt1234$%s", "admin:$$2y$$05$$%s", "https://hooks.slack.com/services/T0/B0/%s", "-----BEGIN EC PRIVATE KEY-----\n%s\n-----END EC PRIVATE KEY-----",
}

func TestCredentialsAreMaskedOnceAndStillDiffer(t *testing.T) {
	m := secret.New([]byte("key"), nil, nil)
	testenv.Property(t, func(t *rapid.T) {
		form, value := rapid.SampledFrom(hiding).Draw(t, "form"), rapid.StringMatching(`Z[A-Za-z0-9]{9,20}`).Draw(t, "value")
		masked := m.Text(fmt.Sprintf(form, value))
		if strings.Contains(masked, value) || m.Text(masked) != masked || masked == m.Text(fmt.Sprintf(form, value+"x")) {
			t.Fatalf("%q gives %q, then %q", form, masked, m.Text(masked))
		}
	})
}

func TestOrdinaryTextIsLeftAlone(t *testing.T) {
	m := secret.New(secret.NewKey(), []string{"1"}, nil)
	for _, text := range []string{
		"http", "v1", "passing=1", "bypass=cache", "traefik.http.services.a.loadbalancer.passhostheader=true", "token-service", "secret=false",
		"traefik.http.routers.a.middlewares=auth@file", "https://host:8443/a@b", "password=${DB_PASSWORD}", "keycloak", "tokens=12",
		"token_ttl=30s", "http://[::1]:80/a@b", "http://host:${PORT}/a@b", "ssh://git@host/a",
	} {
		if got := m.Text(text); got != text {
			t.Errorf("%q became %q", text, got)
		}
	}
}

func TestKnownValuesAndMarkedFields(t *testing.T) {
	m := secret.New(secret.NewKey(), []string{"correct-horse", "42"}, []secret.Field{{Owner: "DB", Path: "meta.dsn"}})
	changes := m.Changes([]catalog.Change{{Service: "db", Fields: []catalog.FieldChange{
		{Field: "meta.dsn", Before: catalog.Text("drifted-away"), After: catalog.Text("x")},
		{Field: "meta.auth", After: catalog.Text("plain words")},
		{Field: "meta.api_tokens", After: catalog.Text("plain words")},
		{Field: "meta.db_password", After: catalog.Text("plain words")},
		{Field: "tags", Before: catalog.List([]string{"42"}), After: catalog.List([]string{"x-correct-horse-y", "kept"})},
	}}, {Service: "web", Kind: "service-router", Fields: []catalog.FieldChange{
		{Field: "Routes[0]", After: catalog.Text(`{"Header":[{"Name":"Authorization","Exact":"open-sesame"}]}`)},
	}}})
	text := fmt.Sprint(changes)
	for _, leak := range []string{"drifted-away", "plain words", `"42"`, "correct-horse", "open-sesame"} {
		if strings.Contains(text, leak) || !strings.Contains(text, "kept") {
			t.Errorf("%q is in %s", leak, text)
		}
	}
}

func TestDigestsDependOnTheKey(t *testing.T) {
	if a, b := secret.New([]byte("a"), nil, nil).Text("token=x"), secret.New([]byte("b"), nil, nil).Text("token=x"); a == b {
		t.Errorf("both give %q", a)
	}
}
