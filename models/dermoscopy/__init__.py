"""Image operations and input checks shared by all analyses of dermoscopy photographs."""
