package secret_test

import (
	"fmt"
	"strings"
	"testing"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/secret"
)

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

func TestAMarkCoversItsFieldWhateverTheCaseAndDepth(t *testing.T) {
	for name, c := range map[string]struct {
		marked      secret.Field
		owner, path string
		isMasked    bool
	}{
		"a capital in the catalog": {secret.Field{Owner: "billing", Path: "meta.dsn"}, "Billing", "meta.dsn", true},
		"a capital in both":        {secret.Field{Owner: "Billing", Path: "meta.DSN"}, "Billing", "meta.dsn", true},
		"an item of a list":        {secret.Field{Owner: "web", Path: "Routes"}, "web", "Routes[2]", true},
		"a field of an item":       {secret.Field{Owner: "web", Path: "Routes"}, "web", "Routes[2].Match", true},
		"the list around an item":  {secret.Field{Owner: "web", Path: "Routes[2]"}, "web", "Routes", true},
		"a key of a map":           {secret.Field{Owner: "web", Path: "meta"}, "web", "meta.dsn", true},
		"a longer name":            {secret.Field{Owner: "web", Path: "meta.dsn"}, "web", "meta.dsnless", false},
		"another service":          {secret.Field{Owner: "web", Path: "meta.dsn"}, "db", "meta.dsn", false},
	} {
		shown := secret.New(secret.NewKey(), nil, []secret.Field{c.marked}).Field(c.owner, c.path, "plain words")
		if secret.HoldsMask(shown) != c.isMasked || strings.Contains(shown, "plain words") == c.isMasked {
			t.Errorf("%s: it is shown as %q", name, shown)
		}
	}
}
