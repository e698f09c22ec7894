package filekind

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"slices"
)

// HeadSize is how much of a file's start is enough to tell its kind, unless it holds a deep mark.
const HeadSize = 128 << 10

// Head gives the start of a text, in whole lines if it has any.
func Head(text []byte) []byte {
	if len(text) < HeadSize {
		return text
	}
	head := text[:HeadSize]
	if end := bytes.LastIndexByte(head, '\n'); end > HeadSize/2 {
		return head[:end+1]
	}
	return head
}

// deepMarks tell the specs whose start may say nothing: manifests, sorted JSON, and blocks far down in HCL.
var deepMarks = []string{"consul.hashicorp.com/v1", `"terraform_version"`, `"TaskGroups"`, "\njob \"", `resource "consul_`}

// HoldsDeepMark searches a text of any size in constant memory.
func HoldsDeepMark(r io.Reader) (bool, error) {
	const overlap = 64
	window := make([]byte, overlap+HeadSize)
	for {
		n, err := io.ReadFull(r, window[overlap:])
		filled := window[:overlap+n]
		if slices.ContainsFunc(deepMarks, func(mark string) bool { return bytes.Contains(filled, []byte(mark)) }) {
			return true, nil
		}
		if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
			return false, nil
		}
		if err != nil {
			return false, err
		}
		copy(window, filled[n:])
	}
}

// IsSavedPlan reports whether the data starts as the archive that terraform plan -out writes.
func IsSavedPlan(data []byte) bool {
	const firstNameOffset = 30
	return len(data) > firstNameOffset && bytes.HasPrefix(data, []byte("PK\x03\x04")) &&
		bytes.HasPrefix(data[firstNameOffset:], []byte("tfplan"))
}

// MergeConflict finds Git's conflict markers. It gives the line of the first, or 0, and the text with the first side of each.
func MergeConflict(text []byte) (firstLine int, firstSide []byte) {
	if !bytes.Contains(text, []byte("<<<<<<<")) {
		return 0, nil
	}
	number := 0
	inOtherSide := false
	for line := range bytes.Lines(text) {
		number++
		switch string(line[:min(len(line), len("<<<<<<<"))]) {
		case "<<<<<<<":
			firstLine = cmp.Or(firstLine, number)
		case "=======", "|||||||":
			inOtherSide = firstLine > 0
		case ">>>>>>>":
			inOtherSide = false
		default:
			if !inOtherSide {
				firstSide = append(firstSide, line...)
			}
		}
	}
	return firstLine, firstSide
}
