package report

import (
	"bufio"
	"crypto/sha256"
	"embed"
	"encoding/base64"
	"fmt"
	"html/template"
	"io"
	"slices"
	"strings"
	"sync"
	"time"

	"consul-auditor/internal/finding"
	"consul-auditor/internal/phrase"
)

// What the HTML report holds at most, so that a huge one still opens at once. It says what it leaves out.
const (
	htmlCards  = 500
	htmlBriefs = 20_000
	// htmlChunk is how many one-line findings the browser lays out at a time.
	htmlChunk = 100
	// htmlAsides bounds each of the other lists.
	htmlAsides = 500
)

var (
	//go:embed page/*.html
	templateFiles embed.FS
	//go:embed page/style.css
	styleSheet string
	//go:embed page/filter.js
	script string
)

// ContentSecurityPolicy is the policy that every HTML page carries: its own style and script, and no request.
func ContentSecurityPolicy() string {
	hash := func(source string) string {
		sum := sha256.Sum256([]byte(source))
		return "'sha256-" + base64.StdEncoding.EncodeToString(sum[:]) + "'"
	}
	return "default-src 'none'; img-src data:; style-src " + hash(styleSheet) + "; script-src " + hash(script) +
		"; base-uri 'none'; form-action 'none'"
}

var templates = sync.OnceValue(func() *template.Template {
	return template.Must(template.New("").Funcs(template.FuncMap{
		"policy":    ContentSecurityPolicy,
		"style":     func() template.CSS { return template.CSS(styleSheet) },
		"script":    func() template.JS { return template.JS(script) },
		"text":      Printable,
		"number":    phrase.Number,
		"plural":    phrase.Count,
		"stamp":     stamp,
		"iso":       func(t time.Time) string { return t.UTC().Format(time.RFC3339) },
		"sentence":  sentence,
		"unsaid":    unsaid,
		"unchecked": whyUnchecked,
		"clauses":   func(text string) []string { return strings.Split(strings.ReplaceAll(text, ", ", ",\n"), "\n") },
		"marked":    line.html,
		"slots":     func() int { return slots },
		"instances": func(names excerpt[string]) string { return phrase.Count(len(names.Items)+names.Others, "instance") },
	}).ParseFS(templateFiles, "page/*.html"))
})

func execute[T any](w io.Writer, name string, data T) error {
	buffered := bufio.NewWriterSize(w, 64<<10)
	if err := templates().ExecuteTemplate(buffered, name, data); err != nil {
		return fmt.Errorf("write HTML: %w", err)
	}
	return buffered.Flush()
}

// html puts each word in a box of its own, so that a browser does not break a tag at a hyphen.
func (l line) html() template.HTML {
	var b strings.Builder
	b.WriteString("<span>")
	for _, s := range l {
		text := template.HTMLEscapeString(s.Text)
		switch {
		case text == "":
		case s.Style == breakable:
			b.WriteString("</span> <span>")
		case s.Style.marksDifference():
			fmt.Fprintf(&b, `<mark class="%s" title="%[1]s">%s</mark>`, s.Style, text)
		case s.Style == faint:
			b.WriteString(`<i>` + text + `</i>`)
		default:
			b.WriteString(text)
		}
	}
	return template.HTML(b.String() + "</span>")
}

// sentence starts a finding's message with a capital, unless its first word may be a name, whose case matters.
func sentence(f *finding.Finding) string {
	word, _, _ := strings.Cut(f.Message, " ")
	if word == "" || strings.ContainsFunc(word, func(r rune) bool { return r < 'a' || r > 'z' }) || slices.Contains([]string{f.Service, f.Node, f.Field}, word) {
		return Printable(f.Message)
	}
	return Printable(strings.ToUpper(word[:1]) + f.Message[1:])
}

// page is what the report's template draws.
type page struct {
	*finding.Result
	Options
	Verdict                         string
	Tone                            style
	Origin, Extent, Movement, Stale string
	Failed, Skipped, Remarks        excerpt[finding.Unchecked]
	AllChecked                      bool
	Filters                         []filter
	Cards                           []card
	// Briefs are the findings after the cards, in chunks, and Cut counts those after them.
	Briefs                                   [][]card
	BriefCount, Cut                          int
	ResolvedCards, DroppedCards, WaivedCards excerpt[card]
	Churn                                    *churn
}

// excerpt is the start of a list.
type excerpt[T any] struct {
	Items  []T
	Others int
}

func excerptOf[T any](list []T, limit int) excerpt[T] {
	first, others := head(list, limit)
	return excerpt[T]{first, others}
}

// filter is a drop-down list. Key is also the data attribute that it looks at.
type filter struct {
	Key, Label string
	Choices    []tally
}

// card is a finding as the page shows it. A brief one lacks Values and Names.
type card struct {
	*finding.Finding
	Title, Place, Life, By, Spec string
	// History is the anchor of the service's history, or "".
	History string
	Values  []row
	Names   excerpt[string]
}

func writeHTML(w io.Writer, r *finding.Result, o Options) error {
	n := namerOf(r)
	p := page{
		Result: r, Options: o, Origin: origin(r), Extent: extent(r.Summary), Movement: movement(r), Stale: staleness(r),
		Churn: churnOf(r),
	}
	p.Verdict, p.Tone = verdictOf(r)
	failed, skipped := splitUnchecked(r)
	var notices []finding.Unchecked
	for _, text := range r.Notices {
		notices = append(notices, finding.Unchecked{Why: text})
	}
	p.Failed, p.Skipped, p.Remarks = excerptOf(failed, htmlAsides), excerptOf(skipped, htmlAsides), excerptOf(notices, htmlAsides)

	briefs := func(findings []finding.Finding, limit int) excerpt[card] {
		first, others := head(findings, limit)
		cards := make([]card, len(first))
		for i := range first {
			f := &first[i]
			cards[i] = card{Finding: f, Title: f.Subject(), Place: n.place(f.Scope), Life: n.life(f), By: writerName(f.Writer), Spec: f.Source.String()}
		}
		return excerpt[card]{cards, others}
	}
	all := briefs(r.Findings, htmlCards+htmlBriefs)
	p.Cut = all.Others
	p.Cards, p.BriefCount = head(all.Items, htmlCards)
	for i := range p.Cards {
		c := &p.Cards[i]
		c.Values, c.History = roomy.values(c.Finding), p.Churn.anchorOf(c.Finding)
		c.Names.Items, c.Names.Others = instanceNames(c.Finding, 20)
	}
	p.Briefs = slices.Collect(slices.Chunk(all.Items[len(p.Cards):], htmlChunk))
	p.ResolvedCards = briefs(r.Resolved, htmlAsides)
	p.DroppedCards = briefs(r.Dropped, htmlAsides)
	p.WaivedCards = briefs(r.Waived, htmlAsides)
	p.AllChecked = r.Complete && countStatus(r, finding.StatusUnchecked) == 0

	held := r.Findings[:len(all.Items)]
	severities := tallyBy(held, func(f *finding.Finding) string { return f.Severity.String() })
	order := []string{"error", "warning", "info"}
	slices.SortFunc(severities, func(a, b tally) int { return slices.Index(order, a.Name) - slices.Index(order, b.Name) })
	p.Filters = []filter{
		{"severity", "Severity", severities},
		{"rule", "Rule", tallyBy(held, ruleOf)},
		{"namespace", "Namespace", tallyBy(held, func(f *finding.Finding) string { return f.Namespace })},
		{"writer", "Writer", tallyBy(held, func(f *finding.Finding) string { return string(f.Writer) })},
	}
	return execute(w, "report.html", &p)
}

// Past describes a report that was kept. Its files are Name with .html and .json.
type Past struct {
	Name                    string
	Time                    time.Time
	Complete                bool
	Errors, Warnings, Infos int
}

// WriteIndex writes the page that lists past reports. It is served one level below the live report.
func WriteIndex(w io.Writer, reports []Past) error {
	type entry struct {
		Past
		Verdict string
		Tone    style
	}
	entries := make([]entry, len(reports))
	for i, p := range reports {
		entries[i].Past = p
		entries[i].Verdict, entries[i].Tone = verdict(p.Complete, p.Errors, p.Warnings, p.Infos)
	}
	return execute(w, "index.html", entries)
}
