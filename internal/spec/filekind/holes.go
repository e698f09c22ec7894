package filekind

import (
	"cmp"
	"regexp"
	"strings"
	"sync"

	"consul-auditor/internal/spec"
)

var (
	// valueMark is a mark of Go, Jinja, Levant or ERB on one line.
	valueMark = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`\{\{[^\n]*?\}\}|\[\[-?\s*(?:[.$]|[a-z]\w*\s+["(.$])[^\n]*?\]\]|<%=[^\n]*?%>`)
	})
	// controlWord is in a mark that chooses or repeats text, and so may make any number of values.
	controlWord = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`^..-?\s*(?:if|else|end|range|with|define|block|template|include)\b|(?i:join)|(?i:to_?json)`)
	})
	// controlInComment switches lines on and off, in a file that parses whichever it chooses.
	controlInComment = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`(?m)^\s*(?:#|//).*(?:\{%|<%[^=]|%\{|(?:\{\{|\[\[)-?\s*(?:if|range|with)\b)`)
	})
	// splice is Terraform's way to write several items inside one pair of quotes.
	splice        = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`\$\{\s*join\(\s*"[^"\\]*\\"`) })
	shellVariable = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`\$\{[A-Za-z_][^{}\n]*\}`) })
	labelPart     = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`[A-Za-z_][\w.]*`) })
)

// WithHoles gives a template with a spec.Hole for each mark that stands for one value, or nil if that will not do.
// A hole is valid only inside a string, so the result parses only if all of them lie there. Its lines are those of the template.
func WithHoles(f *spec.File) *spec.File {
	if controlInComment().Match(f.Text) || SplicesAList(f) {
		return nil
	}
	holed := *f
	holed.Text = valueMark().ReplaceAllFunc(f.Text, func(mark []byte) []byte {
		if controlWord().Match(mark) {
			return mark
		}
		return holeFor(mark)
	})
	if Of(f.Path) == Template {
		holed.Text = substitution().ReplaceAllFunc(holed.Text, holeFor)
	}
	return &holed
}

// SplicesAList reports a mark inside a string that ends the string, and starts another.
func SplicesAList(f *spec.File) bool { return splice().Match(f.Text) }

// WithVariablesAsHoles is WithHoles for a format to which ${NAME} does not belong.
func WithVariablesAsHoles(f *spec.File) *spec.File {
	holed := WithHoles(f)
	if holed != nil {
		holed.Text = shellVariable().ReplaceAllFunc(holed.Text, holeFor)
	}
	return holed
}

// holeFor labels a hole with the first name in its mark. It quotes nothing else, as a default may be a secret.
func holeFor(mark []byte) []byte {
	beforeQuotes, _, _ := strings.Cut(strings.ReplaceAll(string(mark), "'", `"`), `"`)
	return []byte(spec.Hole(cmp.Or(strings.Trim(labelPart().FindString(beforeQuotes), "_"), "template")))
}
