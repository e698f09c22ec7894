// Package nomad turns Nomad jobs, from files or from a live cluster, into expectations.
package nomad

import "consul-auditor/internal/spec"

// Read is the spec.Reader for job files.
func Read(*spec.File) (*spec.Set, error) { return nil, spec.ErrOtherKind }
