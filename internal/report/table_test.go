package report

import (
	"bytes"
	"flag"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/phrase"
	"consul-auditor/internal/testkit/reporttest"
)

var (
	update  = flag.Bool("update", false, "rewrite the golden files")
	formats = []Format{Table, JSON, HTML, Markdown}
	// ownColour matches the only escapes that a report may hold.
	ownColour = regexp.MustCompile("\x1b\\[[0-9;]+m")
)

func draw(t rapid.TB, f Format, r *finding.Result, o Options) string {
	var out bytes.Buffer
	if err := Write(&out, f, r, o); err != nil {
		t.Fatal(err)
	}
	return out.String()
}

func drawLog(t rapid.TB, f Format, r *finding.Result, o Options) string {
	var out bytes.Buffer
	for _, c := range r.Changes {
		if err := WriteChange(&out, f, c, o); err != nil {
			t.Fatal(err)
		}
	}
	for _, event := range append(r.Findings[:1:1], r.Resolved...) {
		if err := WriteFindingEvent(&out, f, event, o); err != nil {
			t.Fatal(err)
		}
	}
	return out.String()
}

func golden(t *testing.T, name, got string) {
	t.Helper()
	path := filepath.Join("testdata", name)
	if *update {
		if err := os.WriteFile(path, []byte(got), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	want, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(string(want), got); diff != "" {
		t.Errorf("%s differs (-update rewrites it):\n%s", path, diff)
	}
}

// mustSay looks for phrases, wherever the lines were wrapped.
func mustSay(t *testing.T, text string, phrases ...string) {
	t.Helper()
	flat := strings.Join(strings.Fields(text), " ")
	for _, phrase := range phrases {
		if !strings.Contains(flat, phrase) {
			t.Errorf("%q is not in:\n%.3000s", phrase, text)
		}
	}
}

func TestGoldenReports(t *testing.T) {
	golden(t, "clean.txt", draw(t, Table, reporttest.Clean(), Options{}))
	golden(t, "incomplete.txt", draw(t, Table, reporttest.Incomplete(), Options{}))
	golden(t, "typical.txt", draw(t, Table, reporttest.Typical(), Options{Width: 80}))
	golden(t, "typical-wide.txt", draw(t, Table, reporttest.Typical(), Options{Width: 130}))
	golden(t, "typical-verbose.txt", draw(t, Table, reporttest.Typical(), Options{Verbose: true}))
	golden(t, "typical.md", draw(t, Markdown, reporttest.Typical(), Options{}))
}

func TestGoldenLog(t *testing.T) {
	r := reporttest.Typical()
	gateway := r.Findings[1]
	instance := catalog.Change{Time: r.Time, Type: catalog.Changed, Scope: reporttest.Scope, Service: "gateway", Node: "n4", ID: "gw-1"}
	long, opaque, recreated := instance, instance, instance
	long.Fields = []catalog.FieldChange{
		{Field: "tags", Before: gateway.Expected, After: gateway.Actual},
		{Field: "meta.team", After: catalog.Text("shop")},
	}
	opaque.Fields = []catalog.FieldChange{{Field: "other", Before: catalog.Text("9f"), After: catalog.Text("3c")}}
	recreated.Type, recreated.Since = catalog.Recreated, r.Time.Add(-24*time.Hour)
	r.Changes = append(r.Changes[:3], r.Changes[len(r.Changes)-1], instance, long, opaque, recreated,
		catalog.Change{Time: r.Time, Type: catalog.Deregistered, Scope: catalog.Scope{Datacenter: "dc1"}, Node: "n9"},
		catalog.Change{Time: r.Time, Type: catalog.Registered, Scope: reporttest.Scope, Kind: "service-defaults", Service: "web"})
	golden(t, "log.txt", drawLog(t, Table, r, Options{}))
	golden(t, "log.jsonl", drawLog(t, JSON, r, Options{}))
}

func TestColourChangesNoText(t *testing.T) {
	coloured := draw(t, Table, reporttest.Typical(), Options{Color: true})
	mustSay(t, coloured, "\x1b[1;31mERROR\x1b[0m", "\x1b[1;4;33m\"http\"\x1b[0m")
	carets := regexp.MustCompile(`\^+`)
	want := strings.Fields(strings.ReplaceAll(carets.ReplaceAllString(draw(t, Table, reporttest.Typical(), Options{}), ""), "│", ""))
	got := strings.Fields(strings.ReplaceAll(ownColour.ReplaceAllString(coloured, ""), "│", ""))
	slices.Sort(want)
	slices.Sort(got)
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestIncompleteNeverLooksClean(t *testing.T) {
	infoOnly := reporttest.Incomplete()
	infoOnly.Findings = reporttest.Typical().Findings[4:]
	for _, r := range []*finding.Result{reporttest.Incomplete(), infoOnly, {}} {
		for _, f := range []Format{Table, HTML, Markdown} {
			out := draw(t, f, r, Options{Color: true})
			mustSay(t, out, "Incomplete audit")
			for _, allClear := range []string{"No findings", "No errors", "Nothing was left", "32m", "verdict good"} {
				if strings.Contains(out, allClear) {
					t.Errorf("%s report of an incomplete audit holds %q", f, allClear)
				}
			}
		}
	}
}

func TestCutListsAreAnnounced(t *testing.T) {
	r := reporttest.Huge(10_000)
	mustSay(t, draw(t, Table, r, Options{}), "Not shown: 9,900 more findings", "5,000 errors, 5,000 warnings")

	md := draw(t, Markdown, r, Options{})
	mustSay(t, md, fmt.Sprintf("### %s more findings not shown", phrase.Number(10_000-strings.Count(md, "### ERROR"))))
	if len(md) > 65_536 {
		t.Errorf("Markdown has %d bytes, more than a GitHub comment holds", len(md))
	}

	page := draw(t, HTML, reporttest.Huge(htmlCards+htmlBriefs+7), Options{})
	mustSay(t, page, "The worst 500 are shown in full", "20,000 more findings", "7 more not shown", "more histories not shown", "earlier changes not shown")

	if n := strings.Count(draw(t, Table, reporttest.Huge(300), Options{Verbose: true}), "│ service-0"); n != 300 {
		t.Errorf("the verbose table shows %d of 300 findings", n)
	}
}

func BenchmarkWrite(b *testing.B) {
	for _, n := range []int{100, 10_000} {
		r := reporttest.Huge(n)
		run := func(name string, f Format, o Options) {
			b.Run(fmt.Sprintf("%s/%d", name, n), func(b *testing.B) {
				b.ReportAllocs()
				for b.Loop() {
					if err := Write(io.Discard, f, r, o); err != nil {
						b.Fatal(err)
					}
				}
			})
		}
		for _, f := range formats {
			run(string(f), f, Options{})
		}
		run("table-verbose", Table, Options{Verbose: true})
	}
}
