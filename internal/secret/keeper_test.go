package secret_test

import (
	"errors"
	"log/slog"
	"strings"
	"testing"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/secret"
	"consul-auditor/internal/testkit/secrettest"
	"consul-auditor/internal/testkit/testenv"
)

func TestKeeperForgetsNothing(t *testing.T) {
	keeper := secret.NewKeeper()
	first := secret.Marks{Values: []string{"correct-horse"}}
	keeper.Add(first)
	m := keeper.Masker()
	keeper.Add(first)
	testenv.Same(t, keeper.Masker() == m, true)

	keeper.Add(secret.Marks{Keys: []string{"DSN", "licence_*"}})
	for text, want := range map[string]string{
		"a correct-horse": "a *", "dsn=a b": "dsn=*", "app.dsn=a": "app.dsn=*",
		"run --Licence_A b": "run --Licence_A *", "dsn_kind=a": "dsn_kind=a",
	} {
		testenv.Same(t, starred(keeper.Masker().Field("web", "tags", text)), want)
	}
}

func TestLogIsMasked(t *testing.T) {
	keeper := secret.NewKeeper()
	keeper.AddOwn("0123456789-QZXJ", "root")
	var text strings.Builder
	log := slog.New(slog.NewJSONHandler(&text, &slog.HandlerOptions{ReplaceAttr: keeper.LogAttr}))
	log.With("url", "http://u:QZXJ@h").Info("root sent 0123456789-QZXJ", "error", errors.New("password=QZXJ"), "services", 3)
	secrettest.NoneIn(t, "the log", text.String())
	testenv.Contains(t, text.String(), "root sent", `"services":3`, `"level":"INFO"`)
}

func TestFindingIsMaskedAndKeepsItsID(t *testing.T) {
	const id = "https://user:a QZXJ@db"
	m := secret.New([]byte("key"), nil, []secret.Field{{Owner: "web", Path: "tags", Prefix: "traefik.http.routers.a.rule="}})
	raw := finding.Finding{
		Service: "web", Field: "traefik.http.routers.a", Actual: catalog.List([]string{"traefik.http.routers.a.rule=QZXJ"}),
		Instances: []finding.Instance{{ID: "web-1"}, {ID: id}}, Advice: "Remove " + id + " by hand.",
	}
	masked := m.Finding(raw)
	secrettest.NoneIn(t, "the finding", masked.Actual.String()+masked.Instances[1].ID+masked.Advice)
	testenv.Same(t, masked.Identify(), raw.Identify())
	testenv.Same(t, raw.Instances[1].ID, id)
}
