package secret_test

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"consul-auditor/internal/secret"
	"consul-auditor/internal/testkit/secrettest"
	"consul-auditor/internal/testkit/testenv"
)

var (
	masker  = secret.New([]byte("key"), nil, nil)
	anyMask = regexp.MustCompile(`<masked:\w+>`)
)

func tag(text string) string { return masker.Field("web", "tags", text) }

// starred writes each mask as a star.
func starred(text string) string { return anyMask.ReplaceAllString(text, "*") }

func TestTagsKeepAllButTheirCredentials(t *testing.T) {
	for text, want := range map[string]string{
		"db_password=p&SECRET":                       "db_password=*",
		"db_password=[SECRET":                        "db_password=*",
		`password="unclosed`:                         "password=*",
		"password=two words":                         "password=*",
		`password="two" words`:                       "password=*",
		`token = "a b"`:                              `token = "*"`,
		"password=<masked:0123abcd>&SECRET":          "password=*",
		"Authorization=Token SECRET":                 "Authorization=*",
		"client_secret: a b":                         "client_secret: *",
		"Bearer SECRET":                              "Bearer *",
		"h=Basic dXNlcjpwdw==":                       "h=Basic *",
		"https://user:SECRET@db/health":              "https://user:*@db/health",
		"smtp://me@a.example:p@ss@mail:25":           "smtp://me@a.example:*@mail:25",
		"redis://:a@one:1,redis://:b@two:2":          "redis://:*@one:1,redis://:*@two:2",
		"https://0123456789abcdefghij@git/x":         "https://*@git/x",
		"app:pw@db:5432":                             "app:*@db:5432",
		"https://h/?a=b&access_token=x;y&c=d":        "https://h/?a=b&access_token=*&c=d",
		"https://h/?sv=1&sig=x%2B&se=2":              "https://h/?sv=1&sig=*&se=2",
		"AccountName=a;AccountKey=k/+==;Suffix=net":  "AccountName=a;AccountKey=*;Suffix=net",
		"host=db password=a b sslmode=require":       "host=db password=* sslmode=require",
		"run --token abc --port 80":                  "run --token * --port 80",
		`["run","--password","a b","--port"]`:        `["run","--password","*","--port"]`,
		"curl -u me:pw -H 'Cookie: a=b; c=d' host":   "curl -u * -H 'Cookie: *' host",
		"mysql -uroot -ppw db":                       "mysql -uroot -p* db",
		`{"api_keys": ["a]", "b"], "port": 80}`:      `{"api_keys": *, "port": 80}`,
		`{"password": 1234, "token": null}`:          `{"password": *, "token": null}`,
		`{name = "X-Api-Key", value = "a"}`:          `{name = "X-Api-Key", value = "*"}`,
		`if h:get("x-api-key") ~= "a" .. "b" then`:   `if h:get("x-api-key") ~= "*" then`,
		`h["Cookie"] = 'a=b'`:                        `h["Cookie"] = '*'`,
		"r=Host(`a`) && Header(`Cookie`, `s=1`)":     "r=Host(`a`) && Header(`Cookie`, `*`)",
		"admin:$$2y$$05$$abcdefgh,b:{SHA}abcdefghij": "admin:*,b:*",
		"https://hooks.slack.com/services/T0/B0/x":   "https://hooks.slack.com/*",
	} {
		if got := starred(tag(text)); got != want {
			t.Errorf("%s\n got %s\nwant %s", text, got, want)
		}
	}
}

func TestMessagesKeepAllButTheirCredentials(t *testing.T) {
	for text, want := range map[string]string{
		`Get "http://h/?token=a": refused`:                    `Get "http://h/?token=*": refused`,
		`it lacks "password=a \"b" and "v1"`:                  `it lacks "password=*" and "v1"`,
		`it lacks "password=<masked:0123abcd> b" and "v1"`:    `it lacks "password=*" and "v1"`,
		"502: no way to http://u:half-a-passw":                "502: no way to http://u:*",
		"password=<masked:0123abcd> is missing":               "password=* is missing",
		"502: <p>no way to http://u:pw@consul:8500</p>":       "502: <p>no way to http://u:*@consul:8500</p>",
		"refused X-Consul-Token: 6f1e2d3c-aaaa\nsecond line":  "refused X-Consul-Token: *\nsecond line",
		`bad line: token = "a b" # old`:                       `bad line: token = "*" # old`,
		`got "{\"token\":\"a\",\"port\":80}" from the server`: `got "{\"token\":\"*\",\"port\":80}" from the server`,
	} {
		if got := starred(masker.Text(text)); got != want {
			t.Errorf("%s\n got %s\nwant %s", text, got, want)
		}
	}
}

func TestKeysAreJudgedByTheirWords(t *testing.T) {
	for _, key := range strings.Fields(`api_keys master_key password_readonly AccountKey APIKey apiKeys stripe-key DB_PASS db.pass dbpassword
		PassWord password2 token_prod tokenprod token_ci SECRET_KEY_BASE SecretID secret_access_key X-Api-Key Set-Cookie auth basic_auth creds
		api.key secrets.db key_b64_password gossip_key_base64 api_tokens clientSecret psk
		traefik.http.middlewares.a.basicauth.users traefik.http.middlewares.a.headers.customrequestheaders.Authorization`) {
		if got := masker.Field("web", "meta."+key, "a b"); !secret.IsMask(got) {
			t.Errorf("%s is taken for harmless", key)
		}
	}
	for _, key := range strings.Fields(`key keycloak monkey bypass passing pass_rate author token_ttl token-service password_file secret_name
		passwordless tokenizer max_tokens public_key routing_key key_id access_key_id KeyFile auth_url auth_method path version secretary
		traefik.http.routers.token.rule traefik.http.routers.secrets.entrypoints traefik.http.services.a.loadbalancer.sticky.cookie.name
		traefik.http.middlewares.auth.forwardauth.address external-k8s-ref-name`) {
		if secret.IsCredentialKey(key) {
			t.Errorf("%s is taken for a credential's", key)
		}
	}
}

func TestOrdinaryTextIsLeftAlone(t *testing.T) {
	m := secret.New(secret.NewKey(), []string{"1"}, nil)
	for _, text := range []string{
		"http", "v1", "passing=1", "bypass=cache", "token-service", "secret=false", "auth=oidc", "key=value", "keycloak", "tokens=12",
		"traefik.http.services.a.loadbalancer.passhostheader=true", "traefik.http.routers.a.middlewares=auth@file",
		"traefik.http.routers.token-service.rule=Host(`token`, `secret.example.com`) && PathPrefix(`/token`, `/a`)",
		"traefik.http.routers.a.rule=Header(`X-Env`, `prod`)", "urlprefix-/token strip=/token", "urlprefix-auth.example.com:443/",
		"https://host:8443/a@b", "password=${DB_PASSWORD}", "postgres://app:${PASSWORD}@db", "token_ttl=30s", "http://[::1]:80/a@b",
		"http://host:${PORT}/a@b", "ssh://git@host/a", "http://token:8080/health", "auth:8080", "node1:vault-token:8200", "service:auth:ttl",
		"registry/token:1.2@sha256:0123", "_nomad-task-6f1e2d3c-1111-2222-3333-444455556666-group-token-api-http", "basic plan",
		"sk-payments-eu-west-1-canary-blue-green", "npm_config_registry", "needs a bearer token", "docker run -p 80:80",
	} {
		if got := m.Field("web", "tags", text); got != text {
			t.Errorf("the tag %q became %q", text, got)
		}
		if message := fmt.Sprintf("it lacks %q and more", text); m.Text(message) != message {
			t.Errorf("%s became %s", message, m.Text(message))
		}
	}
	for _, message := range []string{
		"read the Consul token: permission denied", "check the token: ACL not found", "open /run/secrets/slack-token: no such file",
		`service "token": it has no instance`, `2 services ("token", "web") are gone`, "specs/secrets:12: not YAML", "--token is unknown",
		"cannot reach http://consul:8500: ask ops@example.com", "https://hooks.slack.com/services/...", "auth: 3 instances",
	} {
		if got := m.Text(message); got != message {
			t.Errorf("%q became %q", message, got)
		}
	}
}

func TestTokensAreKnownByTheirShape(t *testing.T) {
	for prefix, length := range map[string]int{
		"github_pat_": 82, "ghp_": 36, "glpat-": 20, "AKIA": 16, "AIza": 35, "xoxb-": 40, "hvs.": 90, "s.": 24, "sk_live_": 24,
		"sk-ant-api03-": 95, "npm_": 36, "dop_v1_": 64, "SG.": 66, "glsa_": 41, "eyJhbGciOiJ9.eyJzdWIiOiJ9.": 43, "AGE-SECRET-KEY-1": 58,
	} {
		token := prefix + strings.Repeat("Q7", length)[:length]
		for form, want := range map[string]string{"%s": "*", "ci=%s": "ci=*", "web-%s": "web-*", `a\n%s b`: `a\n* b`} {
			testenv.Same(t, starred(tag(fmt.Sprintf(form, token))), want)
		}
	}
}

func TestGeneratedCredentialsAreMaskedAndStillDiffer(t *testing.T) {
	for _, form := range secrettest.Forms {
		t.Run(form.Text, func(t *testing.T) {
			testenv.Property(t, func(t *rapid.T) {
				credential := secrettest.Credential().Draw(t, "credential")
				text := form.With(credential)
				masked := tag(text)
				secrettest.NoneIn(t, "the tag "+text, masked)
				secrettest.NoneIn(t, "a message that cites "+text, masker.Text("it lacks "+strconv.Quote(text)+" here"))
				if masked == tag(form.With(credential+"x")) {
					t.Fatalf("two credentials both give %s", masked)
				}
			})
		})
	}
}

func TestMaskingTwiceChangesNothing(t *testing.T) {
	m := secret.New([]byte("key"), []string{"masked", "0123ab", "a=b c=d"}, []secret.Field{{Owner: "web", Path: "tags", Prefix: "k="}})
	piece := rapid.SampledFrom(append(strings.Fields(`password token auth key name value Cookie --token -u curl Bearer Header( http :// @ tcp(
		= == : , ; & ? " ' \ \" [ ] { } ( ) / .. a k= 80 ${ ${A} <masked: <masked:0123abcd> masked $apr1$ eyJ hooks.slack.com/
		ghp_0123456789abcdefghij0123456789`), " ", " ", "`", "\n", "\x00", "\xff", "-----BEGIN PRIVATE KEY-----", "a=b c=d"))
	testenv.Property(t, func(t *rapid.T) {
		for _, pieces := range rapid.SliceOfN(rapid.SliceOfN(piece, 1, 14), 50, 50).Draw(t, "texts") {
			text := strings.Join(pieces, "")
			testenv.Same(t, m.Text(m.Text(text)), m.Text(text))
			once := m.Field("web", "tags", text)
			testenv.Same(t, m.Field("web", "tags", once), once)
		}
	})
}

func TestKnownValuesAreFoundAsMessagesWriteThem(t *testing.T) {
	testenv.Property(t, func(t *rapid.T) {
		credential := secrettest.Credential().Draw(t, "credential")
		m := secret.New([]byte("key"), []string{credential}, nil)
		secrettest.NoneIn(t, "a message", m.Text(fmt.Sprintf("%s and %q", "a"+credential, credential+"b")))
	})
}
