# Retoma's image with a process type of your own: docker build -t retoma-example deploy/example
ARG RETOMA_IMAGE=retoma
FROM ${RETOMA_IMAGE}
COPY --chmod=644 greetings.py /app/
ENV RETOMA_APP=retoma_fiscal,greetings
