package daemon

import (
	"cmp"
	"context"
	"errors"
	"reflect"

	"consul-auditor/internal/config"
)

func (d *daemon) reload(ctx context.Context) {
	err := d.applyConfig(ctx)
	if err == nil {
		d.Log.Info("reloaded the config")
	}
	d.noteTrouble(notReloaded, err)
}

// applyConfig takes new settings, whole or not at all.
func (d *daemon) applyConfig(ctx context.Context) (err error) {
	next := d.Options
	if next.Config, err = d.reloads.Config(); err != nil {
		return err
	}
	schedule, scheduleErr := ParseSchedule(next.Config.Serve.Schedule)
	settings, settingsErr := next.EngineSettings()
	if err := cmp.Or(scheduleErr, settingsErr, needsRestart(d.Config, next.Config)); err != nil {
		return err
	}
	d.stopDelivery()
	d.Config = next.Config
	d.schedule = schedule
	d.engine.Configure(settings)
	d.startDelivery(ctx)
	return nil
}

func needsRestart(a, b config.Config) error {
	fixed := func(c config.Config) config.Config {
		c.Serve.Schedule = ""
		c.Serve.PublicURL = ""
		if !c.Kubernetes.Live {
			c.Kubernetes = config.Kubernetes{} // Spec files are read again anyway.
		}
		return config.Config{
			Name: c.Name, Consul: c.Consul, Datacenters: c.Datacenters, Partitions: c.Partitions, Namespaces: c.Namespaces,
			Nomad: c.Nomad, Kubernetes: c.Kubernetes, Traefik: c.Traefik, CheckOutput: c.CheckOutput, State: c.State, Serve: c.Serve,
		}
	}
	if !reflect.DeepEqual(fixed(a), fixed(b)) {
		return errors.New("a change to the name, consul, the scope, nomad, kubernetes, traefik, check_output, state, allow_silences or the listener takes a restart")
	}
	return nil
}
