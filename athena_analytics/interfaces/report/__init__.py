"""The page that shows a result, both served and as one offline file."""
