package report

import (
	"encoding/json"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
	"testing"
	"time"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/testkit/reporttest"
)

func TestFormats(t *testing.T) {
	for path, want := range map[string]Format{
		"a.json": JSON, "a.b/R.HTML": HTML, "a.Htm": HTML, "a.md": Markdown, "a.MARKDOWN": Markdown, "a.txt": Table, "a.pdf": "", "json": "",
	} {
		if got, err := FormatOf(path); got != want || (err != nil) != (want == "") {
			t.Errorf("FormatOf(%q) = %q, %v", path, got, err)
		}
	}
	for name, want := range map[string]Format{"table": Table, "JSON": JSON, "html": HTML, "markdown": Markdown, "xml": "", "": ""} {
		if got, err := ParseFormat(name); got != want || (err != nil) != (want == "") {
			t.Errorf("ParseFormat(%q) = %q, %v", name, got, err)
		}
	}
}

func TestJSONListsAreNeverNull(t *testing.T) {
	one := func() []finding.Finding {
		return []finding.Finding{{Expected: catalog.List(nil), Actual: catalog.Number(1)}}
	}
	for _, r := range []*finding.Result{{}, {Findings: one(), Waived: one(), Resolved: one()}} {
		out := draw(t, JSON, r, Options{})
		mustSay(t, out, `"schema": 1`, `"unchecked": []`)
		if strings.Contains(out, "null") || !json.Valid([]byte(out)) {
			t.Errorf("bad JSON:\n%s", out)
		}
	}
}

func TestGoldenJSON(t *testing.T) {
	r := reporttest.Typical()
	r.Findings = r.Findings[2:4]
	golden(t, "typical.json", draw(t, JSON, r, Options{}))
}

func TestWriteLeavesTheResultAlone(t *testing.T) {
	r := reporttest.Typical()
	for _, f := range formats {
		draw(t, f, r, Options{Verbose: true})
	}
	if !reflect.DeepEqual(r, reporttest.Typical()) {
		t.Error("the Result was changed, though the server shares it between requests")
	}
}

func TestChurnValuesAreNotCalledExpected(t *testing.T) {
	r := reporttest.Clean()
	r.Findings = []finding.Finding{{
		Rule: "rewrite-churn", Severity: finding.Warning, Service: "web", Expected: catalog.Number(80), Actual: catalog.Number(81),
		Cause: "two writers", Message: "Likely cause: two writers.", Tracking: finding.Tracking{ValueLabels: [2]string{"before", "after"}},
	}}
	for _, f := range []Format{Table, HTML, Markdown} {
		out := regexp.MustCompile(` data-text="[^"]*"`).ReplaceAllString(draw(t, f, r, Options{}), "")
		if strings.Contains(out, "expected") || strings.Count(out, "two writers") != 1 {
			t.Errorf("%s calls a value expected, or repeats the cause", f)
		}
	}
	mustSay(t, draw(t, Table, r, Options{}), "before 80", "after 81")
}

func TestSentenceKeepsTheCaseOfNames(t *testing.T) {
	for message, want := range map[string]string{
		"the tags differ": "The tags differ", "web is gone": "web is gone", `"api" is gone`: `"api" is gone`, "meta.team differs": "meta.team differs", "": "",
	} {
		if got := sentence(&finding.Finding{Service: "web", Message: message}); got != want {
			t.Errorf("%q became %q", message, got)
		}
	}
}

func TestWriteFile(t *testing.T) {
	path := filepath.Join(t.TempDir(), "new", "folder", "report.txt")
	for _, r := range []*finding.Result{reporttest.Clean(), reporttest.Typical()} {
		if err := WriteFile(path, r, Options{Color: true}); err != nil {
			t.Fatal(err)
		}
		if got, _ := os.ReadFile(path); string(got) != draw(t, Table, r, Options{}) {
			t.Errorf("the file is not the table without colour:\n%s", got)
		}
		if info, _ := os.Stat(path); info.Mode().Perm() != 0o600 {
			t.Errorf("mode %v", info.Mode())
		}
		if err := os.Chmod(path, 0o644); err != nil {
			t.Fatal(err)
		}
	}
	if entries, _ := os.ReadDir(filepath.Dir(path)); len(entries) != 1 {
		t.Errorf("temporary files are left: %v", entries)
	}
	blocked := filepath.Join(path, "report.html")
	if err := WriteFile(blocked, reporttest.Clean(), Options{}); err == nil || !strings.Contains(err.Error(), blocked) {
		t.Errorf("writing below a file gave %v", err)
	}
}

func TestTimelineCountsEveryChangeOnce(t *testing.T) {
	r := reporttest.Typical()
	c := churnOf(r, inFile)
	var drawn float32
	for _, b := range c.Bars {
		for _, p := range b.Parts {
			drawn += p.Height * float32(c.Peak) / 100
		}
	}
	if c.Total != 30 || drawn < 29.9 || drawn > 30.1 {
		t.Errorf("of 30 changes, %d are counted and %v drawn", c.Total, drawn)
	}
	if want := []stretch{{0, 4}}; !reflect.DeepEqual(c.Blind, want) {
		t.Errorf("the gap covers %v, want %v", c.Blind, want)
	}
	if churnOf(reporttest.Clean(), inFile) != nil {
		t.Error("an audit without a record of changes has a churn section")
	}

	// All at one instant, which is ahead of the audit's clock.
	r.ChangesSince, r.Changes = time.Time{}, r.Changes[1:2]
	r.Changes[0].Time = r.Time.Add(time.Hour)
	if c := churnOf(r, inFile); len(c.Bars) != 1 {
		t.Errorf("one change gives the bars %v", c.Bars)
	}
}

func TestEveryFormatMarksWhatIsUncheckedAndCallsNothingDroppedFixed(t *testing.T) {
	r := reporttest.Clean()
	unchecked := finding.Finding{
		Rule: "tag-drift", Severity: finding.Error, Service: "web", Status: finding.StatusUnchecked, Reason: "Nomad is away", LastSeen: r.Time,
	}
	minor := unchecked
	minor.Severity = finding.Info
	minor.Service = "cache"
	r.Findings = []finding.Finding{unchecked, minor}
	r.Dropped = []finding.Finding{{
		Rule: "field-drift", Severity: finding.Error, Service: "retired", Status: finding.StatusDropped, Reason: "no spec", DroppedAt: r.Time,
	}}
	for _, f := range []Format{Table, HTML, Markdown} {
		out := draw(t, f, r, Options{Width: 160})
		mustSay(t, out, "2 unchecked", "last seen 2027-01-02 10:00:00 UTC; Nomad is away", "Dropped without a check", "retired")
		if strings.Contains(out, "Resolved") || strings.Contains(out, "Nothing was left unchecked") {
			t.Errorf("%s looks too good:\n%s", f, out)
		}
	}
	mustSay(t, draw(t, JSON, r, Options{}), `"status": "unchecked"`, `"last_seen"`, `"dropped_at"`)
}
