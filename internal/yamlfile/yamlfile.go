// Package yamlfile decodes the auditor's own YAML files strictly, with errors that give line and cause.
package yamlfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"iter"
	"regexp"
	"strconv"
	"strings"

	"github.com/agext/levenshtein"
	"go.yaml.in/yaml/v3"

	"consul-auditor/internal/textfile"
)

// Error is a fault at a line.
type Error struct {
	Line    int
	Message string
}

func (e *Error) Error() string { return fmt.Sprintf("line %d: %s", e.Line, e.Message) }

// Errorf returns a fault at a node.
func Errorf(at *yaml.Node, format string, args ...any) *Error {
	return &Error{at.Line, fmt.Sprintf(format, args...)}
}

// Documents parses the text, and gives the root of each document that is not blank.
func Documents(text []byte) ([]*yaml.Node, *Error) {
	if err := textfile.CheckTokens(text, MaxTokens); err != nil {
		return nil, &Error{1, err.Error()}
	}
	var roots []*yaml.Node
	err := decode(text, func(root *yaml.Node) *Error {
		roots = append(roots, root)
		return nil
	})
	if err != nil {
		return nil, err
	}
	return roots, nil
}

// EachDocument holds one document at a time, so that MaxTokens applies to each and not to their sum.
func EachDocument(text []byte, visit func(root *yaml.Node) *Error) *Error {
	if err := checkEachDocument(text); err != nil {
		return err
	}
	return decode(text, visit)
}

func decode(text []byte, visit func(root *yaml.Node) *Error) *Error {
	decoder := yaml.NewDecoder(bytes.NewReader(text))
	aliases := aliasCounter{sizes: map[*yaml.Node]int{}}
	for {
		var document yaml.Node
		err := decoder.Decode(&document)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return explained(located(err, 1), text)
		}
		root := document.Content[0]
		aliases.size(root)
		if aliases.fault != nil {
			return aliases.fault
		}
		if isNull(root) {
			continue
		}
		if err := visit(root); err != nil {
			return err
		}
	}
}

var libraryMessage = regexp.MustCompile(`^yaml: (?:unmarshal errors:\s*)?(?:line (\d+): )?(.*)`)

func located(err error, fallback int) *Error {
	if own, ok := errors.AsType[*Error](err); ok {
		return own
	}
	match := libraryMessage.FindStringSubmatch(err.Error())
	if match == nil {
		return &Error{fallback, err.Error()}
	}
	line, _ := strconv.Atoi(match[1])
	if line == 0 {
		line = fallback
	}
	return &Error{line, match[2]}
}

// explained adds the likely cause to a fault of syntax.
func explained(e *Error, text []byte) *Error {
	lineOf := func(part string) int {
		before, _, _ := bytes.Cut(text, []byte(part))
		return bytes.Count(before, []byte("\n")) + 1
	}
	// The library quotes an alias, which may be a password that starts with a star, and gives no line for it.
	if name, ok := strings.CutPrefix(e.Message, "unknown anchor '"); ok {
		return &Error{lineOf("*" + strings.TrimSuffix(name, "' referenced")), "an alias has no anchor; quote a value that starts with *"}
	}
	const noBreak = ":\u00a0"
	switch {
	case bytes.Contains(text, []byte(noBreak)) && lineOf(noBreak) <= e.Line:
		e.Message += fmt.Sprintf(" (line %d has a no-break space after a colon; type a plain one)", lineOf(noBreak))
	case strings.Contains(e.Message, "cannot start any token"):
		e.Message += " (indent with spaces, not tabs, and quote values that start with @, % or `)"
	}
	return e
}

func isNull(n *yaml.Node) bool { return n.Kind == yaml.ScalarNode && n.ShortTag() == "!!null" }

// Resolve follows an alias.
func Resolve(n *yaml.Node) *yaml.Node {
	if n != nil && n.Kind == yaml.AliasNode {
		return n.Alias
	}
	return n
}

// Pairs yields the keys and values of a mapping, and nothing for any other node.
func Pairs(n *yaml.Node) iter.Seq2[*yaml.Node, *yaml.Node] {
	return func(yield func(key, value *yaml.Node) bool) {
		if n = Resolve(n); n == nil || n.Kind != yaml.MappingNode {
			return
		}
		for at := 0; at < len(n.Content); at += 2 {
			if !yield(n.Content[at], Resolve(n.Content[at+1])) {
				return
			}
		}
	}
}

// Value gives what a mapping holds under the key, or nil.
func Value(n *yaml.Node, key string) *yaml.Node {
	for k, value := range Pairs(n) {
		if k.Value == key {
			return value
		}
	}
	return nil
}

// Nearest gives the choice that is most like the word, and how many edits away it is.
func Nearest(word string, choices []string) (nearest string, edits int) {
	word = strings.ToLower(word[:min(len(word), 100)])
	for at, choice := range choices {
		if distance := levenshtein.Distance(word, choice, nil); at == 0 || distance < edits {
			nearest, edits = choice, distance
		}
	}
	return nearest, edits
}
