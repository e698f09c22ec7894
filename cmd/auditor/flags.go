package main

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"consul-auditor/internal/config"
	"consul-auditor/internal/timetext"
)

// settings are what flags bind to: the config, and what only the command line has.
type settings struct {
	config.Config
	baseline         string
	configPath       string
	specs, vars      []string
	verbose, dryRun  bool
	owners, services []string
	logFormat        string
	logLevelName     string
}

// flagGroup declares flags whose defaults are the settings as they stand.
type flagGroup func(*pflag.FlagSet, *settings)

func consulFlags(f *pflag.FlagSet, s *settings) {
	c := &s.Consul
	f.StringVar(&c.HTTPAddr, "http-addr", c.HTTPAddr, "Consul's `address`: HOST:PORT, https://... or unix://... (CONSUL_HTTP_ADDR)")
	f.StringVar(&c.TokenFile, "token-file", c.TokenFile, "`file` with the ACL token, read again when it rotates (CONSUL_HTTP_TOKEN_FILE)")
	f.StringVar(&c.CAFile, "ca-file", c.CAFile, "CA certificate `file` (CONSUL_CACERT)")
	f.StringVar(&c.CAPath, "ca-path", c.CAPath, "`folder` of CA certificates (CONSUL_CAPATH)")
	f.StringVar(&c.ClientCert, "client-cert", c.ClientCert, "client certificate `file` (CONSUL_CLIENT_CERT)")
	f.StringVar(&c.ClientKey, "client-key", c.ClientKey, "client key `file` (CONSUL_CLIENT_KEY)")
	f.StringVar(&c.TLSServerName, "tls-server-name", c.TLSServerName, "`name` in Consul's certificate (CONSUL_TLS_SERVER_NAME)")
	f.IntVar(&c.MaxRate, "max-rate", c.MaxRate, "most `requests` a second to Consul, after a burst that a full read fits in; 0 is no cap")
	f.StringSliceVar(&s.Datacenters, "datacenter", s.Datacenters, "`name` of a datacenter to read, or * for all (default: the agent's)")
	f.StringSliceVar(&s.Partitions, "partition", s.Partitions, "`name` of a partition to read, or * for all (default: the agent's)")
	f.StringSliceVar(&s.Namespaces, "namespace", s.Namespaces, "`name` of a namespace to read (default: all)")
}

func specFlags(f *pflag.FlagSet, s *settings) {
	f.StringArrayVar(&s.specs, "spec", nil, "`path` of a spec file, a folder of them, or - for standard input; repeatable")
	f.StringArrayVar(&s.vars, "var", nil, "Nomad job variable, as `NAME=VALUE`; repeatable")
	f.StringArrayVar(&s.VarFiles, "var-file", s.VarFiles, "`file` of Nomad job variables; repeatable")
}

func formatFlag(formats string) flagGroup {
	return func(f *pflag.FlagSet, s *settings) {
		f.StringVar(&s.Format, "format", s.Format, "`format` of standard output: "+formats)
		f.BoolVarP(&s.verbose, "verbose", "v", false, "fold and cut nothing")
	}
}

func nameFlag(f *pflag.FlagSet, s *settings) {
	f.StringVar(&s.Name, "name", s.Name, "`name` under which findings and alerts are kept (default: by config file, or by specs and scope)")
}

func stateFlag(f *pflag.FlagSet, s *settings) {
	f.StringVar(&s.State.File, "state", s.State.File, "history `file` (default: one per Consul address in $XDG_STATE_HOME/auditor)")
}

// stateAddressFlag is for a command that uses the state file, and does not contact Consul.
func stateAddressFlag(f *pflag.FlagSet, s *settings) {
	f.StringVar(&s.Consul.HTTPAddr, "http-addr", s.Consul.HTTPAddr,
		"`address` of the Consul whose default state file is meant (CONSUL_HTTP_ADDR)")
}

func logFlag(f *pflag.FlagSet, s *settings) {
	f.StringVar(&s.logLevelName, "log-level", "", "lowest `level` to log: debug, info, warn or error (default info)")
}

func dryRunFlag(f *pflag.FlagSet, s *settings) {
	f.BoolVar(&s.dryRun, "dry-run", false, "print what Slack and Alertmanager would be sent, and record nothing")
}

func auditFlags(f *pflag.FlagSet, s *settings) {
	consulFlags(f, s)
	specFlags(f, s)
	stateFlag(f, s)
	dryRunFlag(f, s)
	logFlag(f, s)
	nameFlag(f, s)
	f.BoolVar(&s.Nomad, "nomad", s.Nomad, "also take expectations from the live Nomad at NOMAD_ADDR")
	f.BoolVar(&s.Kubernetes.Live, "kubernetes", s.Kubernetes.Live, "also read the live cluster of KUBECONFIG, or of the pod")
	f.StringArrayVar(&s.Traefik.URLs, "traefik", s.Traefik.URLs, "`URL` of a Traefik's API, to hold its routers against the tags; repeatable")
	f.BoolVar(&s.State.Disabled, "no-state", s.State.Disabled, "read and keep no history")
	f.StringArrayVar(&s.Outputs, "output", s.Outputs, "also write a report to this .html, .json, .md, .sarif or .txt `file`; repeatable")
	f.Var((*duration)(&s.Slack.Hold), "slack-hold", "how long a finding must last before Slack or Alertmanager hears of it")
	f.StringVar(&s.Serve.PublicURL, "public-url", s.Serve.PublicURL, "`URL` of the report, for Slack to link to")
}

// duration is a flag that takes what the config file takes.
type duration time.Duration

func (d *duration) Type() string { return "duration" }

func (d *duration) String() string { return time.Duration(*d).String() }

func (d *duration) Set(text string) error {
	parsed, err := timetext.ParseDuration(text)
	*d = duration(parsed)
	return err
}

func declare(f *pflag.FlagSet, s *settings, groups []flagGroup) {
	f.StringVar(&s.configPath, "config", "", "YAML settings `file`")
	for _, group := range groups {
		group(f, s)
	}
}

// withSettings gives a command its flags, and returns the function that works out its settings:
// flags over AUDITOR_* variables over the config file.
func withSettings(cmd *cobra.Command, groups ...flagGroup) func() (*settings, error) {
	typed := &settings{Config: config.Default()}
	declare(cmd.Flags(), typed, groups)
	for name, choices := range map[string][]string{
		"format":    {"table", "json", "html", "markdown", "sarif"},
		"fail-on":   {"error", "warning", "info", "never"},
		"log-level": {"debug", "info", "warn", "error"},
	} {
		if cmd.Flag(name) != nil {
			cobra.CheckErr(cmd.RegisterFlagCompletionFunc(name, cobra.FixedCompletions(choices, cobra.ShellCompDirectiveNoFileComp)))
		}
	}
	return func() (*settings, error) {
		s := &settings{Config: config.Default()}
		var err error
		path := typed.configPath
		if !cmd.Flags().Changed("config") {
			path = os.Getenv(variableOf("config"))
		}
		if path != "" {
			if s.Config, err = config.Load(path); err != nil {
				return nil, err
			}
		}
		layered := pflag.NewFlagSet("", pflag.ContinueOnError)
		declare(layered, s, groups)
		layered.VisitAll(func(to *pflag.Flag) { err = errors.Join(err, overlay(to, cmd.Flag(to.Name))) })
		if err != nil {
			return nil, err
		}
		if cmd.Flags().Changed("state") && !cmd.Flags().Changed("no-state") {
			s.State.Disabled = false
		}
		return s, s.finish()
	}
}

func variableOf(flag string) string {
	return "AUDITOR_" + strings.ToUpper(strings.ReplaceAll(flag, "-", "_"))
}

// overlay sets a flag from the command line or else from its variable, in which commas part a list.
func overlay(to, typed *pflag.Flag) error {
	text := os.Getenv(variableOf(to.Name))
	items := strings.Split(text, ",")
	if typed.Changed {
		text = typed.Value.String()
		if list, ok := typed.Value.(pflag.SliceValue); ok {
			items = list.GetSlice()
		}
	} else if text == "" {
		return nil
	}
	if list, ok := to.Value.(pflag.SliceValue); ok {
		return list.Replace(items)
	}
	if err := to.Value.Set(text); err != nil {
		return fmt.Errorf("%s: %w", variableOf(to.Name), err)
	}
	return nil
}

// finish folds the command line's own forms into the config, and checks the whole.
func (s *settings) finish() error {
	if s.specs != nil {
		configured := s.Specs
		s.Specs = nil
		for _, path := range s.specs {
			// A path that the config also names keeps its settings.
			if at := slices.IndexFunc(configured, func(p config.SpecPath) bool { return sameFile(p.Path, path) }); at >= 0 {
				s.Specs = append(s.Specs, configured[at])
			} else {
				s.Specs = append(s.Specs, config.SpecPath{Path: path})
			}
		}
	}
	// Consul keeps these names in lower case.
	for _, names := range [][]string{s.Datacenters, s.Partitions, s.Namespaces} {
		for at := range names {
			names[at] = strings.ToLower(names[at])
		}
	}
	s.FlagVars = map[string]string{}
	for _, pair := range s.vars {
		name, value, paired := strings.Cut(pair, "=")
		if !paired || name == "" {
			return errors.New("--var takes NAME=VALUE") // What was given is not quoted: it may be a secret.
		}
		s.FlagVars[name] = value
	}
	s.logLevelName = strings.ToLower(s.logLevelName)
	if _, known := logLevels[s.logLevelName]; !known && s.logLevelName != "" {
		return errors.New("--log-level must be debug, info, warn or error")
	}
	if fault := s.Check(); fault != nil {
		name := strings.NewReplacer("serve.", "", "consul.", "", ".urls", "").Replace(fault.Key)
		name = strings.TrimSuffix(name, "s")
		return fmt.Errorf("--%s: %w", strings.ReplaceAll(name, "_", "-"), fault.Err)
	}
	return nil
}

func sameFile(a, b string) bool {
	infoA, errA := os.Stat(a)
	infoB, errB := os.Stat(b)
	return errA == nil && errB == nil && os.SameFile(infoA, infoB)
}

// single is a flag that takes one value. Given another, it would otherwise keep the last without a word.
type single struct {
	pflag.Value
	given *string
}

func (s *single) Set(text string) error {
	if s.given != nil && *s.given != text {
		return errors.New("it is given twice, and takes one value")
	}
	s.given = &text
	return s.Value.Set(text)
}

// refuseRepeats makes each flag of a command and those below it single, unless it takes a list.
func refuseRepeats(cmd *cobra.Command) {
	cmd.Flags().VisitAll(func(f *pflag.Flag) {
		_, isList := f.Value.(pflag.SliceValue)
		if !isList && f.Value.Type() != "bool" {
			f.Value = &single{Value: f.Value}
		}
	})
	for _, below := range cmd.Commands() {
		refuseRepeats(below)
	}
}
