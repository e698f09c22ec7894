package notify

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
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
	f := broken(text)
	f.Scope = catalog.Scope{Datacenter: text, Partition: text, Namespace: text}
	f.Field, f.Message, f.Advice, f.Source.File = text, text, text, text
	f.Expected, f.Actual = catalog.Text(text), catalog.List([]string{text})
	return f
}

func TestCatalogTextStaysText(t *testing.T) {
	eachKind(t, func(t *testing.T, slack *slacktest.Server, c *cron) {
		r := result(saying("</script> <!channel> @here | \x1b[2J `*x*` <https://a.example|b>"), broken("a.example"), broken("@here"))
		testenv.Must(t, c.run(t, 0, r))
		sent := slack.Messages()[0]
		testenv.Same(t, sent.Live(), nil)
		contains(t, sent.String(), `&lt;/script&gt; &lt;!channel&gt; @here | \x1b[2J`)
	})
}

func TestAnyTextFitsSlackAndStaysText(t *testing.T) {
	base := "https://a.example/" + strings.Repeat("p", maxPublicURL-len("https://a.example/"))
	piece := rapid.OneOf(rapid.String(), rapid.SampledFrom([]string{"<!here>", "&", "`", "@all", "a.example", "\x1b", "\u202e", "\xff", "word"}))
	testenv.Property(t, func(t *rapid.T) {
		text := strings.Repeat(piece.Draw(t, "text"), rapid.SampledFrom([]int{1, 15, 1000}).Draw(t, "times"))
		var n news
		for e := range n.alerts {
			for at := range rapid.SampledFrom([]int{1, 12}).Draw(t, "findings") {
				f := saying(text)
				f.Rule, f.Service = fmt.Sprint("config-entry-missing-", at), fmt.Sprint(text, e, at)
				n.alerts[e] = append(n.alerts[e], &alert{live: &f})
			}
		}
		sent := asSent(t, composer{&finding.Result{Consul: text}, base}.compose(&n))
		testenv.Must(t, sent.Validate())
		for _, live := range sent.Live() {
			contains(t, live, "<"+base+"/")
		}
		testenv.Same(t, strings.ContainsAny(sent.String(), "\x1b\u202e"), false)
	})
}

func TestManyFindingsAreOneMessage(t *testing.T) {
	eachKind(t, func(t *testing.T, slack *slacktest.Server, c *cron) {
		c.config.PublicURL = "https://auditor.example/"
		r := result(broken("zz-worst"))
		for n := range 499 {
			r.Findings = append(r.Findings, problem(fmt.Sprint("service-", n), finding.Warning))
		}
		testenv.Must(t, c.run(t, 0, r))
		testenv.Must(t, c.run(t, minute, result()))
		sent := slack.Messages()
		testenv.Same(t, len(sent), 2)
		contains(t, sent[0].Blocks[1].Text.Text, "zz-worst", "<https://auditor.example/#"+broken("zz-worst").ID+"|tag-drift>")
		contains(t, sent[0].String(), "500 findings opened", "and 494 more: 494 tag-drift", `Expected: ["http", "v2"]`, "<https://auditor.example/|")
		contains(t, sent[1].String(), "500 findings resolved", "zz-worst", "and 495 more")
	})
}
