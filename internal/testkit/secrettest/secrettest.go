// Package secrettest generates credentials, puts them where people put them, and finds what is left of them.
package secrettest

import (
	"encoding/json"
	"fmt"
	"net/url"
	"strings"

	"pgregory.net/rapid"

	"consul-auditor/internal/testkit/testenv"
)

// marker lies between any two punctuation marks of a credential, so that each piece of one can be found in any encoding.
const marker = "QZXJ"

// Credential generates a credential with any ASCII punctuation, spaces and letters of other scripts, at its ends too.
func Credential() *rapid.Generator[string] {
	punctuation := rapid.StringOfN(rapid.SampledFrom([]rune(" !\"#$%&'()*+,-./:;<=>?@[\\]^_`{|}~é密")), 0, 2, -1)
	return rapid.Custom(func(t *rapid.T) string {
		parts := rapid.SliceOfN(punctuation, 3, 5).Draw(t, "punctuation")
		return strings.Join(parts, marker+rapid.StringMatching(`[a-z0-9]{2}`).Draw(t, "letters"))
	})
}

// NoneIn ends the test if the text holds a piece of a generated credential.
func NoneIn(t testenv.Fataler, what, text string) {
	t.Helper()
	if at := strings.Index(strings.ToUpper(text), marker); at >= 0 {
		t.Fatalf("%s shows a credential: %q", what, text[max(0, min(at, len(text))-150):min(len(text), at+80)])
	}
}

// Form is a text with a place for a credential.
type Form struct {
	Text string
	// escape writes the credential as the place's syntax demands. Without it, the credential goes in as it is.
	escape func(string) string
}

// With puts the credential in its place.
func (f Form) With(credential string) string {
	if f.escape != nil {
		credential = f.escape(credential)
	}
	return fmt.Sprintf(f.Text, credential)
}

func inJSON(s string) string {
	quoted, _ := json.Marshal(s)
	return string(quoted[1 : len(quoted)-1])
}

func without(chars string) func(string) string {
	return func(s string) string {
		return strings.Map(func(r rune) rune {
			if strings.ContainsRune(chars, r) || r > '~' {
				return 'x'
			}
			return r
		}, s)
	}
}

var alphanumeric = without(" !\"#$%&'()*+,-./:;<=>?@[\\]^_`{|}~")

// Forms are tags, meta values and IDs that hold a credential.
var Forms = []Form{
	{Text: "db_password=%s"},
	{Text: "api_keys=%s"},
	{Text: "password_readonly=%s"},
	{Text: "Authorization=Token %s"},
	{Text: "client_secret: %s"},
	{Text: "env=DB_PASSWORD=%s"},
	{Text: "Bearer %s"},
	{Text: "traefik.http.middlewares.a.basicauth.users=admin:%s"},
	{Text: "traefik.http.middlewares.a.headers.customrequestheaders.Cookie=%s"},
	{Text: "https://user:%s@db/health"},
	{Text: "dsn=postgres://app:%s@db:5432/x"},
	{Text: "dsn=app:%s@tcp(db)/x"},
	{"traefik.http.routers.a.rule=Host(`a`) && Header(`Authorization`, `%s`)", without("`")},
	{"https://h/?a=b&access_token=%s&c=d", url.QueryEscape},
	{"AccountName=a;AccountKey=%s;EndpointSuffix=core", without(";")},
	{"run --password=%s --port=80", without(" ")},
	{"run --api-key '%s' --port 80", without("'")},
	{"curl -u 'me:%s' host", without("'")},
	{`{"secret":"%s","port":80}`, inJSON},
	{`{"key":"authorization","value":"%s"}`, inJSON},
	{`handle:headers():add("x-api-key", "%s")`, inJSON},
	{`local t = "Bearer %s"`, inJSON},
	{"ci-github_pat_0123456789ABCDEFGHIJ%s", alphanumeric},
	{"https://hooks.slack.com/services/T0/B0/%s", alphanumeric},
	{"admin:$apr1$salt1234$%s", alphanumeric},
	{"-----BEGIN EC PRIVATE KEY-----\n%s\n-----END EC PRIVATE KEY-----", alphanumeric},
}
