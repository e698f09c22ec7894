// Package consulfile reads Consul's own files: agent service definitions and config entries.
package consulfile

import "consul-auditor/internal/spec"

// Read is a spec.Reader.
func Read(*spec.File) (*spec.Set, error) { return nil, spec.ErrOtherKind }
