package timeline

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/history"
)

const (
	// LeadUp is how long before the first symptom a story starts, and onset how long after it a story follows closely.
	LeadUp = 15 * time.Minute
	onset  = 5 * time.Minute
	// storyLines bounds the lines of changes in each part of a story: the lead-up, the onset and the end.
	storyLines = 15
	// storyChanges bounds what is read for a part.
	storyChanges = 1000
)

// Source is where a story's changes are kept.
type Source interface {
	Timeline(context.Context, Query) (*Record, error)
	AddHolds(context.Context, []*catalog.Change) error
	WatchedSince(context.Context, time.Time) ([]history.Interval, error)
	// Surroundings names the nodes that a service was on at a time, and the services that it dialled.
	Surroundings(ctx context.Context, service string, at time.Time) (nodes, upstreams []string, err error)
}

// Story is one life of a finding, with what happened around it.
type Story struct {
	finding.Life
	// Began is when the fault was first visible.
	Began time.Time
	// Silences covered it at some time, or do now.
	Silences []finding.Silence
	// Upstreams are the services that its own dialled when it began.
	Upstreams []string
	// Lines are oldest first. IsCut says that there were more changes than they hold.
	Lines []Line
	IsCut bool
}

// NewStory tells a life by its own turns, and those of the silences that covered it.
func NewStory(life finding.Life, silences []finding.Silence, now time.Time) *Story {
	s := &Story{Life: life, Began: cmp.Or(life.First.Since, life.Last.Since, life.Last.FirstSeen)}
	s.Lines = append(OfLives([]finding.Life{life}), turnOf(&s.First, FirstSymptom, s.Began))
	end := cmp.Or(life.Last.ClosedAt(), now)
	for _, silence := range silences {
		selects := silence.Selector.Matcher()(&s.Last) || slices.Contains(s.Last.Silences, silence.ID)
		overlaps := silence.Until.After(s.Began) && !silence.Since.After(end)
		if selects && overlaps {
			s.Silences = append(s.Silences, silence)
			s.Lines = append(s.Lines, turnsOfSilence(&silence, now)...)
		}
	}
	slices.SortStableFunc(s.Lines, oldestFirst)
	return s
}

// AddChanges adds those of the finding's service, its nodes and its upstreams that pass a test.
func (s *Story) AddChanges(ctx context.Context, source Source, shows func(*catalog.Change) bool) error {
	queries, err := s.queries(ctx, source)
	if err != nil {
		return err
	}
	watched, err := source.WatchedSince(ctx, s.Began.Add(-LeadUp))
	if err != nil {
		return err
	}
	read := func(since, until time.Time) ([]Line, error) {
		all := &Record{}
		for _, q := range queries {
			q.Since, q.Until = since, until
			q.Limit = storyChanges
			q.NoFindings = true
			record, err := source.Timeline(ctx, q)
			if err != nil {
				return nil, err
			}
			all.Add(record.lines...)
			s.IsCut = s.IsCut || !record.unread.IsZero()
		}
		all.AddUnwatched(unwatchedWithin(watched, since, until))
		all.Keep(shows)
		return all.Lines(), nil
	}

	closed := s.Last.ClosedAt()
	onsetEnd := s.Began.Add(onset)
	if !closed.IsZero() && closed.Before(onsetEnd) {
		onsetEnd = closed
	}
	start, startErr := read(s.Began.Add(-LeadUp), onsetEnd)
	end, endErr := read(onsetEnd.Add(time.Nanosecond), closed)
	symptom, _ := slices.BinarySearchFunc(start, turnOf(&s.First, FirstSymptom, s.Began), oldestFirst)
	first := start[max(0, symptom-storyLines):min(len(start), symptom+storyLines)]
	rest := slices.Concat(start[min(len(start), symptom+storyLines):], end)
	kept := slices.Concat(first, rest[max(0, len(rest)-storyLines):])
	s.IsCut = s.IsCut || len(kept) < len(start)+len(end)

	s.Lines = append(s.Lines, kept...)
	slices.SortStableFunc(s.Lines, oldestFirst)
	// A gap can reach into both parts.
	s.Lines = slices.CompactFunc(s.Lines, inOnePlace)
	return cmp.Or(startErr, endErr, source.AddHolds(ctx, ChangesOf(kept)))
}

// unwatchedWithin leaves out the time before the first interval and after the last, of which the record says nothing.
// It gives a stretch whole, so that one which reaches into two parts of a story is the same in both. Until may be zero.
func unwatchedWithin(watched []history.Interval, since, until time.Time) []catalog.Change {
	if len(watched) == 0 {
		return nil
	}
	first := slices.MinFunc(watched, func(a, b history.Interval) int { return a.From.Compare(b.From) })
	last := slices.MaxFunc(watched, func(a, b history.Interval) int { return a.To.Compare(b.To) })
	within := Query{Since: since, Until: until}
	return slices.DeleteFunc(history.Unwatched(watched, first.From, last.To), func(gap catalog.Change) bool { return !within.SelectsChange(&gap) })
}

func (s *Story) queries(ctx context.Context, source Source) ([]Query, error) {
	f := &s.First
	if f.Service == "" && f.Node == "" {
		return []Query{{}}, nil
	}
	if f.Service == "" {
		return []Query{{Nodes: []string{f.Node}}}, nil
	}
	service := strings.TrimSuffix(f.Service, catalog.SidecarSuffix)
	services := []string{service, service + catalog.SidecarSuffix}
	var nodes []string
	// A service that has gone was somewhere just before, and one that is new is somewhere only now.
	for _, at := range []time.Time{s.Began.Add(-time.Minute), s.Began} {
		hosts, upstreams, err := source.Surroundings(ctx, service, at)
		if err != nil {
			return nil, err
		}
		nodes = append(nodes, hosts...)
		s.Upstreams = append(s.Upstreams, upstreams...)
	}
	slices.Sort(s.Upstreams)
	s.Upstreams = slices.Compact(s.Upstreams)
	queries := []Query{{Services: slices.Concat(services, s.Upstreams)}}
	for _, i := range f.Instances {
		nodes = append(nodes, i.Node)
	}
	if len(nodes) > 0 {
		queries = append(queries, Query{Services: []string{""}, Nodes: nodes})
	}
	return queries, nil
}
