package slack

import (
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/notify"
	"consul-auditor/internal/testkit/slacktest"
	"consul-auditor/internal/testkit/testenv"
)

func asSent(t testenv.Fataler, m message) (sent slacktest.Message) {
	t.Helper()
	payload, err := json.Marshal(m.payload())
	testenv.Must(t, err)
	testenv.Must(t, json.Unmarshal(payload, &sent))
	return sent
}

func saying(text string) finding.Finding {
	f := finding.Finding{Rule: "tag-drift", Severity: finding.Error, Service: text}
	f.Scope = catalog.Scope{Datacenter: text, Partition: text, Namespace: text}
	f.Field, f.Message, f.Advice, f.Source.File = text, text, text, text
	f.Node, f.Kind, f.Owner, f.Fix = text, text, text, text
	f.ID = f.Identify()
	f.Expected, f.Actual = catalog.Text(text), catalog.List([]string{text})
	return f
}

func TestCatalogTextStaysText(t *testing.T) {
	batch := &notify.Batch{Report: &finding.Result{}}
	batch.Findings[notify.Opened] = []finding.Finding{
		saying("</script> <!channel> @here | \x1b[2J `*x*` <https://a.example|b>"), saying("a.example"), saying("@here"),
	}
	sent := asSent(t, compose(batch, pages{}))
	testenv.Same(t, sent.Live(), nil)
	testenv.Contains(t, sent.String(), `&lt;/script&gt; &lt;!channel&gt; @here | \x1b[2J`)
}

func TestAnyTextFitsSlackAndStaysText(t *testing.T) {
	base := "https://a.example/" + strings.Repeat("p", notify.MaxPublicURL-len("https://a.example/"))
	piece := rapid.OneOf(rapid.String(), rapid.SampledFrom([]string{"<!here>", "&", "`", "@all", "a.example", "\x1b", "\u202e", "\xff", "word"}))
	testenv.Property(t, func(t *rapid.T) {
		text := strings.Repeat(piece.Draw(t, "text"), rapid.SampledFrom([]int{1, 15, 150, 1000}).Draw(t, "times"))
		batch := &notify.Batch{Report: &finding.Result{Consul: text, StateFile: text}}
		for e := range notify.Withdrawn {
			for at := range rapid.SampledFrom([]int{1, 12}).Draw(t, "findings") {
				f := saying(text)
				f.Rule, f.Service = fmt.Sprint("config-entry-missing-", at), fmt.Sprint(text, e, at)
				f.Fix = strings.Repeat("x", rapid.SampledFrom([]int{0, maxCommand - 10}).Draw(t, "fix"))
				batch.Findings[e] = append(batch.Findings[e], f)
			}
		}
		sent := asSent(t, compose(batch, pages{publicURL: base}))
		testenv.Must(t, sent.Validate())
		for _, live := range sent.Live() {
			testenv.Contains(t, live, "<"+base+"/")
		}
		testenv.Same(t, strings.ContainsAny(sent.String(), "\x1b\u202e"), false)
	})
}

func opening(report *finding.Result, findings ...finding.Finding) *notify.Batch {
	batch := &notify.Batch{Report: report}
	batch.Findings[notify.Opened] = findings
	return batch
}

func TestTheTextNamesEverySubjectWithItsRuleAndSeverity(t *testing.T) {
	sent := asSent(t, compose(opening(&finding.Result{},
		finding.Finding{Rule: "node-failed", Severity: finding.Error, Node: "worker-3.example"},
		finding.Finding{Rule: "config-entry-drift", Severity: finding.Error, Kind: "service-defaults", Service: "web", Field: "Protocol"},
		finding.Finding{Rule: "zombie-instance", Severity: finding.Warning, Service: "pay_api", Node: "n1"},
	), pages{}))
	testenv.Same(t, strings.Split(sent.Text, "\n"), []string{
		"Consul audit: 3 findings opened (node worker-3\u2024example, service-defaults/web, pay_api on n1)",
		"New: error node-failed on node worker-3\u2024example",
		"New: error config-entry-drift on service-defaults/web Protocol",
		"New: warning zombie-instance on pay_api on n1",
	})
	testenv.Same(t, sent.Blocks[0].Text.Text,
		"Consul audit: 3 findings opened (node worker-3.example, service-defaults/web, pay_api on n1)")
}

func TestPartOfAConfigEntryIsNotQuotedTwice(t *testing.T) {
	const source = `{"Action":"allow","Name":"web"}`
	entry := finding.Finding{Kind: "service-intentions", Service: "db", Field: "Sources[web]", Actual: catalog.Text(source)}
	meta := finding.Finding{Service: "db", Field: "meta.policy", Expected: catalog.Text(source)}
	sent := asSent(t, compose(opening(&finding.Result{}, entry, meta), pages{}))
	testenv.Contains(t, sent.String(), "Actual: "+source, "Expected: "+strconv.Quote(source))
}

func TestACommandIsShownWholeOrNotAtAll(t *testing.T) {
	for fix, want := range map[string]string{
		"consul config write 'a&b <c>.hcl'":         "Fix: ```consul config write 'a&amp;b &lt;c&gt;.hcl'```",
		"consul config write '`a`.hcl'":             "",
		"consul " + strings.Repeat("x", maxCommand): "",
	} {
		f := finding.Finding{ID: "3f9a1c0b7d2e", Service: "web", Owner: "pay & co", Fix: fix}
		sent := asSent(t, compose(opening(&finding.Result{StateFile: "/var/lib/my auditor/state.db"}, f), pages{publicURL: "https://a.example"})).String()
		testenv.Same(t, strings.Contains(sent, "Fix:"), want != "")
		testenv.Contains(t, sent, want, "owner `pay &amp; co`", "<https://a.example/?owner=pay+%26+co|",
			"```auditor silence add 3f9a1c0b7d2e --for 2h --reason 'looking into it' --state '/var/lib/my auditor/state.db'```")
	}
}

func TestMessageLinksToTheFormWhereThereIsOne(t *testing.T) {
	f := finding.Finding{ID: "0123456789ab", Rule: "tag-drift", Severity: finding.Warning, Service: "web"}
	sent := asSent(t, compose(opening(&finding.Result{StateFile: "/state.db"}, f), pages{"https://a.example/x", true})).String()
	testenv.Contains(t, sent, "https://a.example/x/findings/0123456789ab#silences")
	testenv.Same(t, strings.Contains(sent, "silence add"), false)
}
