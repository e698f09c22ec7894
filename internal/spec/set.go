package spec

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"consul-auditor/internal/finding"
	"consul-auditor/internal/secret"
)

// Set is everything that some specs expect, and what was learnt in reading them.
type Set struct {
	Services []*Service
	Nodes    []*Node
	Entries  []*Entry
	// Exhaustive makes a service that no spec names a warning.
	Exhaustive bool

	// Files are the files that were read as specs.
	Files []string
	// Partial are those among them that leave out some of what they stand for, as a targeted Terraform plan does.
	Partial []string
	// Skipped are the files in folders that are no spec.
	Skipped []Skipped
	// Uncompared are the files and parts of files that look like specs and are not compared. Unchecked has one line for all.
	Uncompared []Uncompared
	// Errors are specs that could not be read. They make an audit incomplete.
	Errors []*Error
	// Unchecked are parts of specs that cannot be compared, such as a name that is only known at run time.
	Unchecked []finding.Unchecked

	// Secrets and SecretFields must not be shown.
	Secrets      []string
	SecretFields []secret.Field
}

// Merge adds everything in o to s.
func (s *Set) Merge(o *Set) {
	s.Services = append(s.Services, o.Services...)
	s.Nodes = append(s.Nodes, o.Nodes...)
	s.Entries = append(s.Entries, o.Entries...)
	s.Exhaustive = s.Exhaustive || o.Exhaustive
	s.Files = append(s.Files, o.Files...)
	s.Partial = append(s.Partial, o.Partial...)
	s.Skipped = append(s.Skipped, o.Skipped...)
	s.Uncompared = append(s.Uncompared, o.Uncompared...)
	s.Errors = append(s.Errors, o.Errors...)
	s.Unchecked = append(s.Unchecked, o.Unchecked...)
	s.Secrets = append(s.Secrets, o.Secrets...)
	s.SecretFields = append(s.SecretFields, o.SecretFields...)
}

// File is one input for a Reader.
type File struct {
	// Path is as it is shown to the user.
	Path string
	// Root is the folder outside which nothing may be read on this file's behalf.
	Root string
	// Text is UTF-8, with no byte order mark and with LF line ends.
	Text []byte
	// Named is true for a file that was named outright, and false for one found in a folder.
	Named bool
	// Patched are the Kubernetes resources that Kustomize changes, if they are in this file.
	Patched []Resource
	Options
}

// Resource selects Kubernetes resources. An empty part stands for any.
type Resource struct{ Kind, Name string }

// Options are the settings of the path under which a file was found.
type Options struct {
	// Vars are Nomad job variables. They beat VarFiles, which beat EnvVars (NOMAD_VAR_*, without the prefix).
	Vars     map[string]string
	VarFiles []string
	EnvVars  map[string]string
	// SensitiveVars name the variables that hold credentials, beside those whose names say so.
	SensitiveVars []string
	Kubernetes    KubernetesNamespaces
	// Provider picks one of several Consul providers in Terraform state or a plan, as in "consul.east".
	Provider string
}

// IsSensitiveVar reports whether a Nomad variable holds a credential.
func (o Options) IsSensitiveVar(name string) bool {
	return secret.IsCredentialKey(name) || slices.Contains(o.SensitiveVars, name)
}

// KubernetesNamespaces mirrors the Helm values by which consul-k8s picks a Consul namespace.
// The zero value means that Consul namespaces are off.
type KubernetesNamespaces struct {
	Mirroring            bool   `yaml:"mirroring"`
	MirroringPrefix      string `yaml:"mirroring_prefix"`
	DestinationNamespace string `yaml:"destination_namespace"`
}

// A Reader reads one kind of spec. It returns ErrOtherKind, cheaply, for a file that is not of its kind;
// a *Skipped for one that declares nothing; an *Uncompared for one that cannot be audited as it stands;
// and an *Error for a broken one. It is called concurrently.
type Reader func(*File) (*Set, error)

// ErrOtherKind is a Reader's answer to a file that is not its own.
var ErrOtherKind = errors.New("not this kind of spec")

// Skipped is a file that was passed over. It is an error only if the file was named outright.
type Skipped struct {
	File string `json:"file"`
	Why  string `json:"why"`
	// Deliberate marks a file that the config excludes, that is named as a copy, or that was understood and declares nothing.
	Deliberate bool `json:"-"`
}

func (s *Skipped) Error() string { return s.File + ": " + s.Why }

// Uncompared is a file, or a part of one, that looks like a spec and is not compared. Its line is 0 for a whole file.
type Uncompared struct {
	Source finding.Source
	// What is a few words, such as "encrypted state". Advice says how to have it compared.
	What, Advice string
}

// Why gives both what it is and the advice.
func (u *Uncompared) Why() string { return u.What + "; " + u.Advice }

func (u *Uncompared) Error() string { return u.Source.String() + ": " + u.Why() }

// Unwrap makes a file that is not compared a skipped one.
func (u *Uncompared) Unwrap() error { return &Skipped{File: u.Source.File, Why: u.Why()} }

// Error is a fault in a file. Line is 0 if the fault is with the whole file.
type Error struct {
	File    string `json:"file"`
	Line    int    `json:"line"`
	Message string `json:"message"`
}

func (e *Error) Error() string {
	return fmt.Sprintf("%s: %s", finding.Source{File: e.File, Line: e.Line}, e.Message)
}

// FileError is a fault with a whole file, such as that it cannot be opened.
func FileError(path string, err error) *Error {
	if wrapped, ok := errors.AsType[*fs.PathError](err); ok {
		err = wrapped.Err
	}
	return &Error{File: path, Message: err.Error()}
}

// Errorf returns a fault at a line of the file.
func (f *File) Errorf(line int, format string, args ...any) *Error {
	return &Error{File: f.Path, Line: line, Message: fmt.Sprintf(format, args...)}
}

// At returns the source at a line of the file.
func (f *File) At(line int) finding.Source { return finding.Source{File: f.Path, Line: line} }

// Uncompared says that the whole file looks like a spec, and cannot be compared.
func (f *File) Uncompared(what, advice string) *Uncompared {
	return &Uncompared{Source: f.At(0), What: what, Advice: advice}
}

// DeclaresNothing says that the file was understood, and expects nothing of the catalog.
func (f *File) DeclaresNothing(why string) *Skipped {
	return &Skipped{File: f.Path, Why: why, Deliberate: true}
}
