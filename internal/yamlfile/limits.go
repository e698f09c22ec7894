package yamlfile

import (
	"bytes"

	"go.yaml.in/yaml/v3"

	"consul-auditor/internal/phrase"
	"consul-auditor/internal/textfile"
)

const (
	// MaxTokens bounds the YAML that is held at once, as textfile.Tokens counts it.
	MaxTokens = 500_000
	// maxAliased bounds the tokens that a file's aliases add to it.
	maxAliased = 300_000
	// bytesPerToken charges for a long word, which each alias repeats.
	bytesPerToken = 32
)

// checkEachDocument needs no parser, because YAML allows a document marker nowhere inside a document.
func checkEachDocument(text []byte) *Error {
	start, startLine := 0, 1
	end, endLine := 0, 0
	for line := range bytes.Lines(text) {
		end += len(line)
		endLine++
		if end < len(text) && !startsDocument(text[end:]) {
			continue
		}
		if err := textfile.CheckTokens(text[start:end], MaxTokens); err != nil {
			return &Error{startLine, "the document " + err.Error()}
		}
		start, startLine = end, endLine+1
	}
	return nil
}

func startsDocument(text []byte) bool {
	return bytes.HasPrefix(text, []byte("---\n")) || bytes.HasPrefix(text, []byte("--- "))
}

// aliasCounter adds up what aliases stand for, without expanding them.
type aliasCounter struct {
	// sizes holds each anchored value that has ended.
	sizes map[*yaml.Node]int
	added int
	fault *Error
}

// size gives the tokens in a value, were its aliases written out.
func (c *aliasCounter) size(n *yaml.Node) int {
	if c.fault != nil {
		return 0
	}
	if n.Kind == yaml.AliasNode {
		return c.alias(n)
	}
	total := max(1, textfile.Tokens(n.Value), len(n.Value)/bytesPerToken)
	for _, child := range n.Content {
		total += c.size(child)
	}
	if n.Anchor != "" {
		c.sizes[n] = total
	}
	return total
}

func (c *aliasCounter) alias(n *yaml.Node) int {
	size, hasEnded := c.sizes[n.Alias]
	c.added += size
	switch {
	case !hasEnded:
		c.fault = Errorf(n, "an alias is inside its own anchor")
	case c.added > maxAliased:
		c.fault = Errorf(n, "aliases add more than %s words and punctuation marks", phrase.Number(maxAliased))
	}
	return size
}
