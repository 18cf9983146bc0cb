# Stands in for python:3.11-slim. The wheels are here because the build reaches no package index.
FROM stand-in/debian
COPY wheels /wheels
ENV PIP_NO_INDEX=1 PIP_FIND_LINKS=/wheels
