// Package textfile reads files as editors save them.
package textfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"consul-auditor/internal/ascii"
	"consul-auditor/internal/phrase"
)

// MaxSize is the largest file that is read.
const MaxSize = 64 << 20

// ErrTooLarge refuses a file past MaxSize.
var ErrTooLarge = errors.New("is larger than the limit of 64 MiB")

// Decode gives the text as UTF-8 with no byte order mark. UTF-16 needs its mark.
func Decode(r io.Reader) io.Reader {
	return transform.NewReader(r, unicode.BOMOverride(transform.Nop))
}

// Read gives the decoded text, with LF line ends.
func Read(r io.Reader) ([]byte, error) { return read(r, 0) }

// ReadFile is Read for a path.
func ReadFile(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	if info.Size() > MaxSize {
		return nil, ErrTooLarge
	}
	return read(file, int(info.Size()))
}

// read holds one copy of the text, if its size is known.
func read(r io.Reader, size int) ([]byte, error) {
	text := bytes.NewBuffer(make([]byte, 0, size+bytes.MinRead))
	if _, err := text.ReadFrom(io.LimitReader(Decode(r), MaxSize+1)); err != nil {
		return nil, err
	}
	if text.Len() > MaxSize {
		return nil, ErrTooLarge
	}
	return withLineFeeds(text.Bytes()), nil
}

// withLineFeeds turns CRLF and CR into LF, in place.
func withLineFeeds(text []byte) []byte {
	out := text[:0]
	for {
		line, rest, found := bytes.Cut(text, []byte("\r"))
		out = append(out, line...)
		if !found {
			return out
		}
		text = bytes.TrimPrefix(rest, []byte("\n"))
		out = append(out, '\n')
	}
}

// Tokens counts words, punctuation marks and line ends. What a parser needs grows with them, and not with the text's size.
func Tokens[T ~string | ~[]byte](text T) int {
	count := 0
	inWord := false
	for at := range len(text) {
		c := text[at]
		isWord := c >= utf8.RuneSelf || c == '_' || ascii.IsAlphanumeric(c)
		startsWord := isWord && !inWord
		isMark := !isWord && c != ' ' && c != '\t'
		if startsWord || isMark {
			count++
		}
		inWord = isWord
	}
	return count
}

// CheckTokens refuses text that has more tokens than the limit.
func CheckTokens(text []byte, limit int) error {
	if len(text) > limit && Tokens(text) > limit {
		return fmt.Errorf("is over the limit of %s words, punctuation marks and lines; split it", phrase.Number(limit))
	}
	return nil
}

// NotUTF8 gives the first line that is not UTF-8 text, or 0.
func NotUTF8(text []byte) int {
	number := 0
	for line := range bytes.Lines(text) {
		if number++; !utf8.Valid(line) || bytes.IndexByte(line, 0) >= 0 {
			return number
		}
	}
	return 0
}

// WhyNotUTF8 is the message for such a line.
const WhyNotUTF8 = "this is not UTF-8 text; save the file as UTF-8"
