// Package evidence gives everything that rules judge by one shape: a value, when it was read, what it covers,
// and its error.
package evidence

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/history"
)

// Kind is a source, whatever the type of its value.
type Kind interface {
	// Name is kept in the state file.
	Name() string
}

// Source is one kind of evidence. To add one, declare it, give it a row in setup's table of sources, and read it in a rule.
type Source[T any] struct {
	name     string
	coverage Coverage[T]
}

// Coverage gives a function that says why a value does not cover a finding's scope and subject, or nothing if it does.
type Coverage[T any] func(value T, snapshot *catalog.Snapshot) func(*finding.Finding) string

// NewSource declares a source.
func NewSource[T any](name string, coverage Coverage[T]) *Source[T] {
	return &Source[T]{name, coverage}
}

// Name names the source.
func (s *Source[T]) Name() string { return s.name }

// Put adds to a set what the source said. With an error, the value is the last one that it gave, if any, and covers nothing.
func (s *Source[T]) Put(set *Set, value T, readAt time.Time, err error) {
	e := &Evidence[T]{Reading: Reading{ReadAt: readAt, Err: err, asked: true}}
	if err == nil {
		e.Value = value
		e.omits = s.coverage(value, set.snapshot)
	} else {
		e.Earlier = value
	}
	set.byName[s.name] = e
}

// In gives what the source said in a set.
func (s *Source[T]) In(set *Set) Evidence[T] {
	if e, isThere := set.byName[s.name].(*Evidence[T]); isThere {
		return *e
	}
	return Evidence[T]{}
}

// ErrUnanswered is the error of a source that is still being read for the first time.
var ErrUnanswered = errors.New("it has not answered yet")

// Evidence is what one source said. The zero value is that of a source which the settings do not ask for.
type Evidence[T any] struct {
	Value T
	// Earlier is the last value of a source that is failing. It is of use only for what cannot change.
	Earlier T
	Reading
}

// Reading is the part of evidence that is the same for every source.
type Reading struct {
	// ReadAt is when the read began, so the value is at least that new.
	ReadAt time.Time
	Err    error

	asked bool
	omits func(*finding.Finding) string
}

func (r *Reading) reading() *Reading { return r }

// Asked reports whether the settings ask for the source at all.
func (r *Reading) Asked() bool { return r.asked }

// WhyUnchecked says why a finding cannot be checked against the source, or nothing if it can.
func (r *Reading) WhyUnchecked(f *finding.Finding) string {
	switch {
	case !r.asked:
		return ""
	case r.Err != nil:
		return r.Err.Error()
	}
	return r.omits(f)
}

// Set is all the evidence of one evaluation.
type Set struct {
	snapshot *catalog.Snapshot
	byName   map[string]interface{ reading() *Reading }
}

// NewSet starts with the catalog and its past.
func NewSet(snapshot *catalog.Snapshot, past *history.Past) *Set {
	set := &Set{snapshot: snapshot, byName: map[string]interface{ reading() *Reading }{}}
	Catalog.Put(set, snapshot, snapshot.Time, nil)
	if len(snapshot.Coverage.Sites) == 0 {
		set.Of(Catalog).Err = errors.New(cmp.Or(snapshot.Coverage.Unreachable, "nothing was read"))
	}
	History.Put(set, past, snapshot.Time, nil)
	return set
}

// Of gives the reading of one source.
func (s *Set) Of(kind Kind) *Reading { return s.Named(kind.Name()) }

// Named is Of for a name. One that is not known counts as not asked for.
func (s *Set) Named(name string) *Reading {
	if e, isThere := s.byName[name]; isThere {
		return e.reading()
	}
	return &Reading{}
}

// RestsOn reports whether a finding would not have been made without a source.
func RestsOn(f *finding.Finding, kind Kind) bool { return slices.Contains(f.Evidence, kind.Name()) }
