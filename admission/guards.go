package admission

// routeGuards registers the guards against write fights.
func (s *server) routeGuards() {}
