// Package notify decides what each receiver is told, and when. Deduplication, retries and the record
// of what was told are here. A receiver only words a batch and sends it.
package notify

import (
	"context"
	"time"

	"consul-auditor/internal/finding"
)

// Receiver sends one batch. If another attempt may succeed, its error is a *RetryError.
// No error may hold a credential.
type Receiver interface {
	Notify(context.Context, *Batch) (Receipt, error)
}

// Kind is a kind of receiver. Its value is a label of the metrics.
type Kind string

// The kinds.
const (
	Slack        Kind = "slack"
	Alertmanager Kind = "alertmanager"
)

// Name is for a sentence.
func (k Kind) Name() string { return map[Kind]string{Slack: "Slack", Alertmanager: "Alertmanager"}[k] }

// Integration is a receiver, with what the dispatcher must know of it.
type Integration struct {
	Receiver
	Kind Kind
	// Name is for errors, and Key for the notification log. Neither reveals a credential.
	Name, Key string
	// Threads is true if a batch can be sent as a reply to an earlier one.
	Threads bool
	// RoutedOnly is true if it hears only what routes send it. The others are the default receivers.
	RoutedOnly bool
	// Mirrors is true if it holds a list of alerts, where others take messages. It hears of every finding,
	// whatever the routes say. Its alerts are sent again and again while they last, and are withdrawn when they end.
	Mirrors bool
	// Audit is the label that such a receiver's new alerts have, and Heartbeat makes it hear from the audit even without alerts.
	Audit     string
	Heartbeat bool
	// MinSeverity replaces that of the policy, unless it is unset.
	MinSeverity finding.Severity
}

// Reason is why a finding is in a batch.
type Reason int

// The reasons, in the order in which a message tells them.
const (
	Opened Reason = iota
	Worsened
	// Missed opened and resolved while the receiver could not be reached.
	Missed
	Resolved
	// Dropped was closed although it was not found right. The finding's Reason says why.
	Dropped
	Reminded
	// Withdrawn ends an alert of a receiver that mirrors, although its finding has not resolved. The finding's Reason says why.
	Withdrawn
	// Reasons is their number.
	Reasons
)

var reasonWords = [Reasons]string{
	Opened: "opened", Worsened: "worse", Missed: "opened and resolved", Resolved: "resolved", Dropped: "dropped",
	Reminded: "still open", Withdrawn: "ended",
}

// Batch is one message.
type Batch struct {
	// Findings are sorted with the alarms first, and then the worst.
	Findings [Reasons][]finding.Finding
	// Thread is that of the earlier batch which this one answers, if there is one.
	Thread string
	// Report is the latest one. It is nil in a test of the settings, where there are no findings either.
	Report *finding.Result
	// Unrecorded is true if no later run will know that the batch was sent.
	Unrecorded bool
	// Errors and Warnings count the open findings that are this receiver's to hear of.
	Errors, Warnings int
	// Heartbeat asks a receiver that mirrors to say whether audits complete.
	Heartbeat bool

	// entries say what to record once it has arrived.
	entries []entry
	// audits holds the label of each alert of a receiver that mirrors, by withdrawalKey.
	audits map[string]string
}

// AuditOf gives the label with which an alert was first sent, as another would make it another alert.
// An alert of an earlier release has none recorded.
func (b *Batch) AuditOf(f *finding.Finding) (label string, isRecorded bool) {
	label, isRecorded = b.audits[withdrawalKey(f.ID, f.Severity, f.Owner)]
	return label, isRecorded
}

// Receipt says what became of a batch.
type Receipt struct {
	// Thread is where replies to it go.
	Thread string
	// FollowUp is called, unless it is nil, once the batch has been recorded as sent.
	FollowUp func(context.Context)
}

// RetryError is a failure that may pass.
type RetryError struct {
	Err error
	// After is how long the receiver asked to be left alone, or zero.
	After time.Duration
}

func (e *RetryError) Error() string { return e.Err.Error() }

// Policy says what is worth a message.
type Policy struct {
	// Reminder is how often open findings are mentioned again. Zero is never.
	Reminder time.Duration
	// MinSeverity is warning if unset.
	MinSeverity finding.Severity
}

// Store keeps the notification logs of one audit.
type Store interface {
	// NotificationLog gives nil for a receiver that has none yet.
	NotificationLog(ctx context.Context, receiver string) ([]byte, error)
	// SaveNotificationLog also records who has been told of what since the last call.
	SaveNotificationLog(ctx context.Context, receiver string, log []byte, told []finding.Told) error
	// LastStatus gives the status in which a finding was last recorded.
	LastStatus(ctx context.Context, id string) (finding.Status, error)
}
