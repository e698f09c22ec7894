package engine_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"consul-auditor/internal/finding"
	"consul-auditor/internal/notify"
	"consul-auditor/internal/owner"
	"consul-auditor/internal/testkit/enginetest"
)

// inbox is a team's channel.
type inbox struct {
	mu       sync.Mutex
	lines    []line
	messages int
	// failures holds when each of its outages ended.
	failures []time.Time
}

// line is one finding of a message.
type line struct {
	finding.Finding
	reason notify.Reason
	at     time.Time
}

// routeToTeams gives each service a team of the same name, with a channel of its own.
func routeToTeams(a *enginetest.Audit, services ...string) map[string]*inbox {
	inboxes := map[string]*inbox{}
	n := &a.Settings.Notify
	for _, team := range services {
		inboxes[team] = &inbox{}
		a.Settings.Owners.Rules = append(a.Settings.Owners.Rules, owner.Rule{Selector: finding.Selector{Service: team}, Owner: team})
		n.Integrations = append(n.Integrations, notify.Integration{Name: team, Key: team, Receiver: inboxes[team], RoutedOnly: true})
		n.Routes = append(n.Routes, notify.Route{Selector: finding.Selector{Owner: team}, Receivers: []string{team}})
	}
	return inboxes
}

func (b *inbox) Notify(_ context.Context, batch *notify.Batch) (notify.Receipt, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if slices.ContainsFunc(b.failures, time.Now().Before) {
		return notify.Receipt{}, errors.New("it is down")
	}
	b.messages++
	for reason, findings := range batch.Findings {
		for _, f := range findings {
			b.lines = append(b.lines, line{f, notify.Reason(reason), time.Now()})
		}
	}
	return notify.Receipt{}, nil
}

func (b *inbox) failFor(d time.Duration) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.failures = append(b.failures, time.Now().Add(d))
}

// failedAround allows for the pause before the next try.
func (b *inbox) failedAround(at time.Time) bool {
	return slices.ContainsFunc(b.failures, func(end time.Time) bool { return at.Sub(end).Abs() < 3*minute })
}

func (b *inbox) count(reason notify.Reason) (n int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, l := range b.lines {
		if l.reason == reason {
			n++
		}
	}
	return n
}

// knowsOfAnError reports whether it had heard of more errors than of their ends by a time. An outage may end under another rule's name.
func (b *inbox) knowsOfAnError(at time.Time) bool {
	errors, warnings := map[string]bool{}, map[string]bool{}
	for _, l := range b.lines {
		switch {
		case l.at.After(at), l.reason == notify.Reminded, l.reason == notify.Missed:
		case l.reason <= notify.Worsened && l.Severity == finding.Error:
			errors[l.ID] = true
			delete(warnings, l.ID)
		case l.reason <= notify.Worsened:
			warnings[l.ID] = true
		case errors[l.ID], warnings[l.ID]:
			delete(errors, l.ID)
			delete(warnings, l.ID)
		default:
			for id := range errors {
				delete(errors, id)
				break
			}
		}
	}
	return len(errors) > 0
}

// heard gives the messages' lines since the last call.
func (b *inbox) heard() (text string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	text = b.String()
	b.lines = nil
	return text
}

func (b *inbox) String() string {
	words := [notify.Reasons]string{"opened", "worsened", "missed", "resolved", "dropped", "reminded"}
	var text strings.Builder
	for _, l := range b.lines {
		fmt.Fprintln(&text, l.at.Format(time.TimeOnly), words[l.reason], l.Severity, l.Rule, l.Subject()+":", l.Message, l.Reason)
	}
	return text.String()
}
