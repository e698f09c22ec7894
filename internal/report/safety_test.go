package report

import (
	"encoding/json"
	"regexp"
	"slices"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"github.com/olekukonko/tablewriter/pkg/twwidth"
	"github.com/yuin/goldmark"
	"github.com/yuin/goldmark/ast"
	"github.com/yuin/goldmark/extension"
	"github.com/yuin/goldmark/text"
	"pgregory.net/rapid"

	"consul-auditor/internal/finding"
	"consul-auditor/internal/testkit/reporttest"
	"consul-auditor/internal/testkit/testenv"
)

func untrustedText() *rapid.Generator[string] {
	piece := rapid.OneOf(
		rapid.SampledFrom(append(reporttest.Hostile(), " ", "  ", "日本語のサービス", "e\u0301", "🙂", strings.Repeat("long", 40))),
		rapid.String(),
	)
	return rapid.Map(rapid.SliceOfN(piece, 1, 5), func(pieces []string) string { return strings.Join(pieces, "") }).
		Filter(func(s string) bool { return strings.TrimSpace(s) != "" })
}

func mustBeInert(t rapid.TB, out string) {
	if !utf8.ValidString(out) {
		t.Fatalf("invalid UTF-8 in %q", out)
	}
	for _, r := range out {
		if r != '\n' && unicode.In(r, unicode.Cc, unicode.Cf, unicode.Zl, unicode.Zp) {
			t.Fatalf("%U got through in %q", r, out)
		}
	}
}

func TestPrintable(t *testing.T) {
	for in, want := range map[string]string{
		"":                  "",
		`web "é" 日本 a\b`:    `web "é" 日本 a\b`,
		"\x1b[31mred":       `\x1b[31mred`,
		"a\nb\tc\r":         `a\nb\tc\r`,
		"\u009b\x7f":        `\u009b\x7f`,
		"\u202eevil\u200b":  `\u202eevil\u200b`,
		"bad\xffbyte\u00a0": `bad\xffbyte\u00a0`,
	} {
		if got := Printable(in); got != want {
			t.Errorf("Printable(%q) = %q, want %q", in, got, want)
		}
	}
}

func TestTableFitsAndHoldsNoControlCharacter(t *testing.T) {
	testenv.Property(t, func(t *rapid.T) {
		r := reporttest.Saturated(untrustedText().Draw(t, "text"))
		o := Options{Width: rapid.IntRange(minWidth, 200).Draw(t, "width"), Color: rapid.Bool().Draw(t, "colour"), Verbose: rapid.Bool().Draw(t, "verbose")}
		out := draw(t, Table, r, o)
		if o.Color {
			out = ownColour.ReplaceAllString(out, "")
		}
		mustBeInert(t, out)
		for l := range strings.SplitSeq(out, "\n") {
			if n := twwidth.WidthWithOptions(l, twwidth.Options{}); n > o.Width {
				t.Fatalf("a line has %d columns: %s", n, l)
			}
		}
	})
}

func TestNoFormatHoldsAControlCharacter(t *testing.T) {
	testenv.Property(t, func(t *rapid.T) {
		r := reporttest.Saturated(untrustedText().Draw(t, "text"))
		for _, f := range formats {
			mustBeInert(t, draw(t, f, r, Options{})+drawLog(t, f, r, Options{}))
		}
	})
}

func TestHostileTagsStayVisible(t *testing.T) {
	for _, tag := range reporttest.Hostile() {
		r := reporttest.Saturated(tag)
		for _, f := range []Format{Table, Markdown} {
			mustSay(t, draw(t, f, r, Options{Width: maxWidth}), `["http", "`+escape(tag)+`"]`)
		}
		var back finding.Result
		if err := json.Unmarshal([]byte(draw(t, JSON, r, Options{})), &back); err != nil {
			t.Fatal(err)
		}
		if got := back.Findings[0].Service; got != string([]rune(tag)) {
			t.Errorf("%q came back from JSON as %q", tag, got)
		}
	}
}

func TestCatalogTextAddsNoHTML(t *testing.T) {
	elements := func(text string) []string {
		page := draw(t, HTML, reporttest.Saturated(text), Options{Version: text})
		// Which words are marked depends on the text.
		return slices.DeleteFunc(regexp.MustCompile(`<[!/]?\w*|="`).FindAllString(regexp.MustCompile(`</?mark[^>]*>`).ReplaceAllString(page, ""), -1),
			func(tag string) bool { return tag == "<i" || tag == "</i" })
	}
	want := elements("harmless")
	for _, tag := range reporttest.Hostile() {
		if !slices.Equal(want, elements(tag)) {
			t.Errorf("%q changes the page's elements or attributes", tag)
		}
	}
}

// markdownShape parses as GitHub does. It gives the structure, and the text that is outside code.
func markdownShape(source string) (kinds []string, prose string) {
	doc := goldmark.New(goldmark.WithExtensions(extension.GFM)).Parser().Parse(text.NewReader([]byte(source)))
	_ = ast.Walk(doc, func(n ast.Node, entering bool) (ast.WalkStatus, error) {
		switch n := n.(type) {
		case *ast.CodeSpan:
			return ast.WalkSkipChildren, nil
		case *ast.Text:
			prose += string(n.Value([]byte(source)))
		default:
			if entering {
				kinds = append(kinds, n.Kind().String())
			}
		}
		return ast.WalkContinue, nil
	})
	return kinds, prose
}

func TestCatalogTextAddsNoMarkdown(t *testing.T) {
	want, _ := markdownShape(draw(t, Markdown, reporttest.Saturated("harmless"), Options{}))
	check := func(t rapid.TB, tag string) {
		out := draw(t, Markdown, reporttest.Saturated(tag), Options{})
		got, prose := markdownShape(out)
		if strings.Contains(out, "JSON report") {
			return // Something was cut, which changes the structure.
		}
		if !slices.Equal(want, got) || strings.ContainsAny(prose, "@#<>&|`[]*_~\\/") {
			t.Fatalf("%q became markup or left code:\n%s", tag, out)
		}
	}
	for _, tag := range reporttest.Hostile() {
		check(t, tag)
	}
	testenv.Property(t, func(t *rapid.T) { check(t, untrustedText().Draw(t, "text")) })
}
