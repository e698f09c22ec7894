package main

import (
	"cmp"
	"fmt"
	"log/slog"
	"os"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/term"

	"consul-auditor/internal/engine"
	"consul-auditor/internal/report"
	"consul-auditor/internal/secret"
	"consul-auditor/internal/setup"
	"consul-auditor/internal/textfile"
)

const (
	// progressDelay keeps a quick run silent. In a log, progress is a line every logPeriod.
	progressDelay = time.Second
	redrawPeriod  = 100 * time.Millisecond
	logPeriod     = 30 * time.Second
)

var logLevels = map[string]slog.Level{"debug": slog.LevelDebug, "info": slog.LevelInfo, "warn": slog.LevelWarn, "error": slog.LevelError}

// stdin is read once, as serve loads its specs again and again.
var stdin = sync.OnceValues(func() ([]byte, error) { return textfile.Read(os.Stdin) })

// secrets holds the masker for all that the process prints, sends or stores.
var secrets = secret.NewKeeper()

func (s *settings) options() setup.Options {
	o := setup.Options{Config: s.Config, Stdin: stdin, Secrets: secrets, Version: buildVersion(), Verbose: s.verbose}
	logging := &slog.HandlerOptions{Level: s.logLevel(), ReplaceAttr: secrets.LogAttr}
	if !s.Quiet {
		o.Progress = (&progress{next: time.Now().Add(progressDelay), redraws: isTerminal(os.Stderr)}).show
	}
	o.Log = slog.New(slog.NewTextHandler(os.Stderr, logging))
	if s.logFormat == "json" {
		o.Log = slog.New(slog.NewJSONHandler(os.Stderr, logging))
	}
	if s.dryRun {
		o.DryRun = os.Stdout
		// Standard output must stay one document.
		if s.format() != report.Table {
			o.DryRun = os.Stderr
		}
	}
	return o
}

func (s *settings) logLevel() slog.Level {
	if s.logLevelName == "" && s.Quiet {
		return slog.LevelError
	}
	return logLevels[cmp.Or(s.logLevelName, "info")]
}

func endProgress(o setup.Options) {
	if o.Progress != nil {
		o.Progress("")
	}
}

func (s *settings) format() report.Format {
	format, _ := report.ParseFormat(s.Format) // The settings were checked.
	return format
}

func (s *settings) reportOptions() report.Options {
	o := report.Options{Verbose: s.verbose, Version: buildVersion(), Color: isTerminal(os.Stdout) && os.Getenv("NO_COLOR") == ""}
	o.Rules = setup.RuleTexts()
	if o.Width, _, _ = term.GetSize(int(os.Stdout.Fd())); o.Width == 0 {
		o.Width, _ = strconv.Atoi(os.Getenv("COLUMNS"))
	}
	return o
}

func isTerminal(f *os.File) bool { return term.IsTerminal(int(f.Fd())) && os.Getenv("TERM") != "dumb" }

// progress is a status line on standard error.
type progress struct {
	mu             sync.Mutex
	next           time.Time
	redraws, drawn bool
}

// show takes the line away if the status is empty.
func (p *progress) show(status string) {
	const clearLine = "\r\x1b[K"
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case status == "" && p.drawn:
		fmt.Fprint(os.Stderr, clearLine)
		p.drawn = false
	case status == "" || time.Now().Before(p.next):
	case p.redraws:
		if width, _, _ := term.GetSize(int(os.Stderr.Fd())); width > 1 {
			status = status[:min(len(status), width-1)]
		}
		fmt.Fprint(os.Stderr, clearLine, status)
		p.drawn, p.next = true, time.Now().Add(redrawPeriod)
	default:
		fmt.Fprintln(os.Stderr, strings.TrimSuffix(status, engine.InterruptHint))
		p.next = time.Now().Add(logPeriod)
	}
}
