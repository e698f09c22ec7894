package report

import (
	"strings"
	"unicode/utf8"

	"github.com/olekukonko/tablewriter/pkg/twwidth"
)

// style says what a piece of text means. Its value is also its class in the HTML report.
type style string

const (
	plain   style = ""
	strong  style = "strong"
	faint   style = "faint"
	bad     style = "error"
	doubt   style = "warning"
	note    style = "info"
	good    style = "good"
	removed style = "removed"
	added   style = "added"
	moved   style = "moved"
	// breakable is that of a space at which a line may wrap.
	breakable style = "space"
	// seam is that of an empty span at which a word had best be broken, if it must be.
	seam style = "seam"
)

func (s style) marksDifference() bool { return s == removed || s == added || s == moved }

func (s style) ansi() string {
	switch s {
	case strong:
		return "1"
	case faint:
		return "2"
	case bad:
		return "1;31"
	case doubt:
		return "1;33"
	case note:
		return "36"
	case good:
		return "1;32"
	case removed:
		return "1;4;31"
	case added:
		return "1;4;35"
	case moved:
		return "1;4;33"
	default:
		return ""
	}
}

// span is text that is already printable.
type span struct {
	Text  string
	Style style
}

type line []span

func space() span { return span{" ", breakable} }

// prose makes a line of untrusted text that may wrap between words.
func prose(s style, text string) line {
	var l line
	for word := range strings.SplitSeq(Printable(text), " ") {
		l = append(l, span{word, s}, space())
	}
	return l[:len(l)-1]
}

// then continues the line after a space.
func (l line) then(s style, text string) line {
	if text == "" {
		return l
	}
	return append(append(l, space()), prose(s, text)...)
}

// runeWidth measures as tablewriter does, whatever the locale.
func runeWidth(r rune) int {
	if r < utf8.RuneSelf {
		return 1
	}
	return twwidth.WidthWithOptions(string(r), twwidth.Options{})
}

func (l line) width() int {
	n := 0
	for _, s := range l {
		for _, r := range s.Text {
			n += runeWidth(r)
		}
	}
	return n
}

// wrap breaks the line at spaces, and inside a word only when no line could hold it.
func (l line) wrap(width int) []line {
	w := wrapper{width: width, lines: []line{nil}}
	start := 0
	for i := 0; i <= len(l); i++ {
		if i == len(l) || l[i].Style == breakable {
			w.word(l[start:i])
			start = i + 1
		}
	}
	return w.lines
}

type wrapper struct {
	width, used int
	lines       []line
}

func (w *wrapper) add(s span) { w.lines[len(w.lines)-1] = append(w.lines[len(w.lines)-1], s) }

func (w *wrapper) newLine() { w.lines, w.used = append(w.lines, nil), 0 }

func (w *wrapper) word(word line) {
	switch {
	case w.used == 0:
	case w.used+1+word.width() > w.width:
		w.newLine()
	default:
		w.add(space())
		w.used++
	}
	for i, s := range word {
		if s.Style == seam && w.used > 1 && w.used+word[i:].width() > w.width {
			w.newLine()
		}
		start := 0
		for at, r := range s.Text {
			cells := runeWidth(r)
			if w.used+cells > w.width {
				end := start + bestBreak(s.Text[start:at])
				w.add(span{s.Text[start:end], s.Style})
				w.newLine()
				w.used = line{{Text: s.Text[end:at]}}.width()
				start = end
			}
			w.used += cells
		}
		w.add(span{s.Text[start:], s.Style})
	}
}

// bestBreak gives how much of a word's start to keep on a full line: up to a slash, or else a comma or a dash, or else all.
func bestBreak(start string) int {
	for _, mark := range []byte("/,-") {
		if at := strings.LastIndexByte(start, mark); at > 0 {
			return at + 1
		}
	}
	return len(start)
}

func (l line) render(color bool) string {
	var b strings.Builder
	open := ""
	for i, s := range l {
		// A space between two words of one style keeps it, so that a phrase is one coloured run.
		inRun := s.Style == breakable && i > 0 && i+1 < len(l) && l[i-1].Style == l[i+1].Style
		if code := s.Style.ansi(); color && code != open && !inRun {
			if open != "" {
				b.WriteString("\x1b[0m")
			}
			if open = code; open != "" {
				b.WriteString("\x1b[" + open + "m")
			}
		}
		b.WriteString(s.Text)
	}
	if open != "" {
		b.WriteString("\x1b[0m")
	}
	return b.String()
}

// carets gives the line that points at the differences in this one, or "".
func (l line) carets() string {
	var b strings.Builder
	for i, s := range l {
		mark := " "
		if s.Style.marksDifference() {
			mark = "^"
		}
		b.WriteString(strings.Repeat(mark, l[i:i+1].width()))
	}
	return strings.TrimRight(b.String(), " ")
}

// block collects finished lines of at most width columns.
type block struct {
	width int
	color bool
	// isScreen is true if the width is that of a screen, and not just a default.
	isScreen bool
	lines    []string
}

func (b *block) add(l line) { b.labelled("", l) }

// labelled hangs the line from a label. Without colour, carets point at what differs.
func (b *block) labelled(label string, l line) {
	indent := strings.Repeat(" ", len(label))
	lead := label
	if strings.TrimSpace(label) != "" {
		lead = line{{label, faint}}.render(b.color)
	}
	for _, part := range l.wrap(b.width - len(label)) {
		b.lines = append(b.lines, lead+part.render(b.color))
		if carets := part.carets(); carets != "" && !b.color {
			b.lines = append(b.lines, indent+carets)
		}
		lead = indent
	}
}

// headline adds the first line of a log's entry. Only a screen wraps it: in a pipe, grep must find it whole.
func (b *block) headline(l line) {
	if !b.isScreen {
		b.unwrapped("", l)
		return
	}
	indent := ""
	for _, part := range l.wrap(b.width - len(logIndent)) {
		b.unwrapped(indent, part)
		indent = logIndent
	}
}

func (b *block) blank() { b.lines = append(b.lines, "") }

func (b *block) String() string { return strings.Join(b.lines, "\n") }
