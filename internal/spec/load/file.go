package load

import (
	"bytes"
	"errors"
	"io"
	"os"

	"consul-auditor/internal/spec"
	"consul-auditor/internal/spec/consulfile"
	"consul-auditor/internal/spec/filekind"
	"consul-auditor/internal/spec/jobspec"
	"consul-auditor/internal/spec/kubernetes"
	"consul-auditor/internal/spec/native"
	"consul-auditor/internal/spec/terraform"
	"consul-auditor/internal/textfile"
)

const (
	notASpec = "not a spec"
	allKinds = "a spec file, Nomad job, Terraform state or plan, Consul definition or consul-k8s resource"
)

// readers are tried in this order.
var readers = []spec.Reader{native.Read, jobspec.Read, terraform.Read, kubernetes.Read, consulfile.Read}

// readFound reads a file that was found in a folder. It loads a large one only if it may be a spec.
func readFound(f *spec.File, size int64) *spec.Set {
	if size > 2*filekind.HeadSize {
		if err := screen(*f); err != nil {
			return refused(f, err)
		}
	}
	return readFile(f)
}

// screen gives the reason to pass a large file over, or nil if it must be read whole.
func screen(f spec.File) error {
	file, err := os.Open(f.Path)
	if err != nil {
		return err
	}
	defer file.Close()
	start, err := textfile.Read(io.LimitReader(file, filekind.HeadSize))
	if err != nil {
		return err
	}
	f.Text = filekind.Head(start)
	_, verdict := parse(&f)
	if _, isSkipped := errors.AsType[*spec.Skipped](verdict); !isSkipped {
		return nil
	}
	if bytes.IndexByte(f.Text, 0) >= 0 {
		return verdict
	}
	// A text that is cut short can look like a template.
	if _, looksLikeSpec := errors.AsType[*spec.Uncompared](verdict); looksLikeSpec {
		return nil
	}
	marked, err := filekind.HoldsDeepMark(textfile.Decode(io.NewSectionReader(file, 0, textfile.MaxSize)))
	if marked || err != nil {
		return err
	}
	return verdict
}

func readFile(f *spec.File) *spec.Set {
	var err error
	f.Text, err = textfile.ReadFile(f.Path)
	return read(f, err)
}

func read(f *spec.File, err error) *spec.Set {
	if err != nil {
		return refused(f, err)
	}
	set, err := parse(f)
	if err != nil {
		return refused(f, err)
	}
	set.Files = append(set.Files, f.Path)
	for _, entry := range set.Entries {
		entry.Writable = entry.Writable && isPlainFile(f)
	}
	return set
}

// isPlainFile reports whether another program finds the same text at the path: it is no pipe, and needed no decoding.
func isPlainFile(f *spec.File) bool {
	if info, err := os.Stat(f.Path); err != nil || !info.Mode().IsRegular() {
		return false
	}
	saved, err := os.ReadFile(f.Path)
	return err == nil && bytes.Equal(bytes.ReplaceAll(saved, []byte("\r\n"), []byte("\n")), f.Text)
}

// refused records why a file gave no expectations.
func refused(f *spec.File, err error) *spec.Set {
	fault, located := errors.AsType[*spec.Error](err)
	skipped, passedOver := errors.AsType[*spec.Skipped](err)
	switch {
	case passedOver && !f.Named:
		set := &spec.Set{Skipped: []spec.Skipped{*skipped}}
		if uncompared, ok := errors.AsType[*spec.Uncompared](err); ok {
			set.Uncompared = []spec.Uncompared{*uncompared}
		}
		return set
	case passedOver:
		fault = f.Errorf(1, "%s", skipped.Why)
	case !located:
		fault = spec.FileError(f.Path, err)
	}
	return &spec.Set{Errors: []*spec.Error{fault}}
}

func parse(f *spec.File) (*spec.Set, error) {
	if filekind.IsSavedPlan(f.Text) {
		return nil, terraform.SavedPlan(f)
	}
	badLine := textfile.NotUTF8(f.Text)
	if badLine > 0 {
		f.Text = bytes.ToValidUTF8(f.Text, []byte("?"))
	}
	// A NUL makes a file binary, unless its name says that it is text.
	if badLine > 0 && filekind.Of(f.Path) != filekind.Unknown {
		f.Text = bytes.ReplaceAll(f.Text, []byte{0}, nil)
	}
	set, err := askReaders(f)
	if err != nil {
		if line := conflictInSpec(*f); line > 0 {
			return nil, f.Errorf(line, "a merge conflict is not resolved")
		}
	}
	set, err = noteForeign(f, set, err)
	_, passedOver := errors.AsType[*spec.Skipped](err)
	unknown := errors.Is(err, spec.ErrOtherKind)
	switch {
	case unknown && !f.Named:
		return nil, &spec.Skipped{File: f.Path, Why: notASpec}
	case badLine > 0 && !passedOver:
		return nil, f.Errorf(badLine, textfile.WhyNotUTF8)
	case !unknown:
		return set, err
	case len(bytes.TrimSpace(f.Text)) == 0:
		return nil, f.Errorf(1, "is empty")
	}
	set, err = native.ReadAnyway(f)
	if errors.Is(err, spec.ErrOtherKind) {
		return nil, f.Errorf(1, "is not %s", allKinds)
	}
	return set, err
}

func askReaders(f *spec.File) (*spec.Set, error) {
	if bytes.IndexByte(f.Text, 0) >= 0 {
		return nil, spec.ErrOtherKind
	}
	for _, reader := range readers {
		set, err := reader(f)
		if !errors.Is(err, spec.ErrOtherKind) {
			return set, err
		}
	}
	return nil, spec.ErrOtherKind
}

// conflictInSpec gives the line of a conflict marker in what would be a spec without it, or 0.
func conflictInSpec(f spec.File) int {
	line, firstSide := filekind.MergeConflict(f.Text)
	if line == 0 {
		return 0
	}
	f.Text = firstSide
	_, err := askReaders(&f)
	if _, isSkipped := errors.AsType[*spec.Skipped](err); isSkipped || errors.Is(err, spec.ErrOtherKind) {
		return 0
	}
	return line
}
