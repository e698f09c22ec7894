package report

import (
	"encoding/json"
	"strings"
	"testing"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/testkit/reporttest"
	"consul-auditor/internal/testkit/testenv"
)

func TestAFixIsShownWhole(t *testing.T) {
	fix := "consul config write 'a  `b`/" + strings.Repeat("long/", 40) + "<c>.hcl'"
	r := reporttest.Typical()
	r.Findings[0].Fix = fix
	r.Findings[1].Fix = fix
	testenv.Same(t, strings.Count(draw(t, Table, r, Options{Width: 40}), "\n  "+fix+"\n"), 1)
	testenv.Contains(t, draw(t, Markdown, r, Options{}), "- **Fix:** `` "+fix+" ``\n")
	var read finding.Result
	testenv.Must(t, json.Unmarshal([]byte(draw(t, JSON, r, Options{})), &read))
	testenv.Same(t, read.Findings[0].Fix, fix)
}

func TestAnEntryIsShownAsItsJSON(t *testing.T) {
	r := reporttest.Clean()
	r.Findings = []finding.Finding{{Severity: finding.Error, Kind: "mesh", Service: "mesh", Actual: catalog.Text(`{"A":"b"}`)}}
	testenv.Contains(t, draw(t, Table, r, Options{}), `holds     {"A":"b"}`)
}

func TestALongPathIsBrokenAfterASlash(t *testing.T) {
	b := block{width: 24}
	b.add(prose(plain, "see infrastructure/consul/config-entries/service-defaults.hcl:1"))
	testenv.Same(t, b.lines, []string{"see", "infrastructure/consul/", "config-entries/", "service-defaults.hcl:1"})
}
