package report

import (
	"bufio"
	"bytes"
	"crypto/sha256"
	"embed"
	"encoding/base64"
	"fmt"
	"html/template"
	"io"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"consul-auditor/internal/finding"
	"consul-auditor/internal/owner"
	"consul-auditor/internal/phrase"
)

var (
	//go:embed page/*.html
	templateFiles embed.FS
	//go:embed page/style.css
	styleSheet string
	//go:embed page/common.js
	commonScript string
	//go:embed page/file.js
	fileScript string
	//go:embed page/live.js
	liveScript string
)

// scriptOf gives the script of the server's pages, or that of a report file.
func scriptOf(served bool) string {
	if served {
		return commonScript + liveScript
	}
	return commonScript + fileScript
}

// policyOf allows a page its own style and script. A file may make no request, and a served page only to its server.
func policyOf(served bool) string {
	hash := func(source string) string {
		sum := sha256.Sum256([]byte(source))
		return "'sha256-" + base64.StdEncoding.EncodeToString(sum[:]) + "'"
	}
	policy := "default-src 'none'; img-src data:; base-uri 'none'; style-src " + hash(styleSheet) + "; script-src " + hash(scriptOf(served))
	if served {
		return policy + "; connect-src 'self'; form-action 'self'"
	}
	return policy + "; form-action 'none'"
}

// ContentSecurityPolicy is the policy of the server's pages.
func ContentSecurityPolicy() string { return policyOf(true) }

var templates = sync.OnceValue(func() *template.Template {
	return template.Must(template.New("").Funcs(template.FuncMap{
		"policy":    policyOf,
		"style":     func() template.CSS { return template.CSS(styleSheet) },
		"script":    func(served bool) template.JS { return template.JS(scriptOf(served)) },
		"text":      func(s string) string { return joinEmoji(Printable(s)) },
		"exact":     Printable,
		"number":    phrase.Number,
		"plural":    phrase.Count,
		"stamp":     stamp,
		"iso":       iso,
		"sentence":  func(f *finding.Finding) string { return joinEmoji(sentence(f)) },
		"unsaid":    unsaid,
		"unchecked": whyUnchecked, "pending": whyPending,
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

func iso(t time.Time) string { return t.UTC().Format(time.RFC3339Nano) }

var escapedEmojiJoiner = regexp.MustCompile(`([\p{So}\p{Sk}\x{fe0f}])\\u200d(\p{So})`)

// joinEmoji puts back the joiners between emoji in printable text. Anywhere else, one would make two names look alike.
func joinEmoji(text string) string {
	if !strings.Contains(text, `\u200d`) {
		return text
	}
	// In a chain, each match uses up the emoji that the next would start with.
	for range 2 {
		text = escapedEmojiJoiner.ReplaceAllString(text, "$1\u200d$2")
	}
	return text
}

// html puts each word in a box of its own, so that a browser does not break a tag at a hyphen.
func (l line) html() template.HTML {
	var b strings.Builder
	b.WriteString("<span>")
	for _, s := range l {
		text := template.HTMLEscapeString(joinEmoji(s.Text))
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
	isName := slices.Contains([]string{f.Service, f.Node, f.Field}, word)
	if word == "" || isName || strings.ContainsFunc(word, func(r rune) bool { return r < 'a' || r > 'z' }) {
		return Printable(f.Message)
	}
	return Printable(strings.ToUpper(word[:1]) + f.Message[1:])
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

// root leads from a page to the top of the server. Links are relative, so that a proxy may serve it under a path.
type root string

const (
	inFile   root = ""
	atTop    root = "./"
	oneBelow root = "../"
)

func (r root) finding(id string) string {
	if r == inFile {
		return "#" + id
	}
	return string(r) + "findings/" + url.PathEscape(id)
}

// service gives "" where there is no such page.
func (r root) service(name string) string {
	switch {
	case r == inFile || name == "":
		return ""
	case strings.ContainsAny(name, `/\`) || strings.Trim(name, ".") == "":
		// Browsers and proxies would take these for parts of the path, even when escaped.
		return string(r) + "services/-?name=" + url.QueryEscape(name)
	}
	return string(r) + "services/" + url.PathEscape(name)
}

// Server is what each of the server's pages is drawn from.
type Server struct {
	// Report is the latest. Only the list of past reports can do without one.
	Report  *finding.Result
	Version string

	// team is set where Report is a team's part of whole.
	team  *owner.Team
	whole *finding.Result
}

// frame is what a page has around its content.
type frame struct {
	Title, Origin, Version string
	Root                   root
	// Warning says that the latest audit is incomplete, on a page that does not give its verdict.
	Warning string
}

func (f frame) Served() bool { return f.Root != inFile }

// frame is for a page beside the live report.
func (s Server) frame(title string) frame {
	f := frame{Title: title, Version: s.Version, Root: oneBelow}
	if r := s.Report; r != nil {
		f.Origin = origin(r)
		if !r.Complete {
			f.Warning = joinSet(" ", "The latest audit is incomplete, so this page may be out of date.", staleness(r))
		}
	}
	return f
}

// Past describes a report that was kept. Its files are Name with .html and .json.
type Past struct {
	Name                    string
	Time                    time.Time
	Complete                bool
	Errors, Warnings, Infos int
}

// WriteIndex writes the page that lists past reports.
func (s Server) WriteIndex(w io.Writer, reports []Past) error {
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
	return execute(w, "index.html", struct {
		Frame   frame
		Reports []entry
	}{s.frame("Past reports"), entries})
}

// WriteNoReport writes the page for a past report that is not kept.
func (s Server) WriteNoReport(w io.Writer) error {
	return execute(w, "missing.html", s.frame("No such report"))
}

// WritePast writes a kept HTML report, of this or an earlier release, with a notice that it is past and links that lead back.
func WritePast(w io.Writer, file []byte, p Past) error {
	start, rest, _ := bytes.Cut(file, []byte("<body>"))
	start = bytes.Replace(start, []byte("<title>"), []byte("<title>Past report: "), 1)
	if _, err := w.Write(start); err != nil {
		return err
	}
	if err := execute(w, "past", p); err != nil {
		return err
	}
	_, err := w.Write(rest)
	return err
}
