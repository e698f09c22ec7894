package slack

import (
	"encoding/json"
	"fmt"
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
	sent := asSent(t, compose(batch, ""))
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
				batch.Findings[e] = append(batch.Findings[e], f)
			}
		}
		sent := asSent(t, compose(batch, base))
		testenv.Must(t, sent.Validate())
		for _, live := range sent.Live() {
			testenv.Contains(t, live, "<"+base+"/")
		}
		testenv.Same(t, strings.ContainsAny(sent.String(), "\x1b\u202e"), false)
	})
}
