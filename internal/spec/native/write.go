package native

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"unicode"

	"go.yaml.in/yaml/v3"
)

const header = `# What the Consul catalog should hold. Check it with: auditor scan --spec FILE
# A field that is left out is not checked, and ${name} stands for any text.
# Add "exhaustive: true" to be warned of services that are not listed here.
`

// write prints a spec file in which no character can hide or reorder text in a terminal or an editor.
func write(w io.Writer, file File) error {
	text, err := encode(file)
	if err != nil {
		return err
	}
	// The encoder has no option for this, so its output is read back and written again.
	if strings.ContainsFunc(text, isInvisible) {
		var document yaml.Node
		if err := yaml.Unmarshal([]byte(text), &document); err != nil {
			return err
		}
		quoteInvisible(&document)
		if text, err = encode(&document); err != nil {
			return err
		}
	}
	_, err = io.WriteString(w, header+escapeInvisible(text))
	return err
}

func encode[T File | *yaml.Node](value T) (string, error) {
	var text strings.Builder
	encoder := yaml.NewEncoder(&text)
	encoder.SetIndent(2)
	err := errors.Join(encoder.Encode(value), encoder.Close())
	return text.String(), err
}

// isInvisible reports the characters that YAML counts as printable, and so does not escape.
func isInvisible(r rune) bool { return unicode.In(r, unicode.Cf, unicode.Zl, unicode.Zp) }

// quoteInvisible puts texts with such characters in double quotes, the only style that has escapes.
func quoteInvisible(node *yaml.Node) {
	if strings.ContainsFunc(node.Value, isInvisible) {
		node.Style = yaml.DoubleQuotedStyle
	}
	for _, child := range node.Content {
		quoteInvisible(child)
	}
}

func escapeInvisible(text string) string {
	var out strings.Builder
	for _, r := range text {
		switch {
		case !isInvisible(r):
			out.WriteRune(r)
		case r <= 0xffff:
			fmt.Fprintf(&out, `\u%04X`, r)
		default:
			fmt.Fprintf(&out, `\U%08X`, r)
		}
	}
	return out.String()
}
